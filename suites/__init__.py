"""The suites that ship with archbench, so that `archbench run backbones` works from any folder."""
