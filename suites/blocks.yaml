# yaml-language-server: $schema=suite.schema.json
# Tables 1 to 3 of the ML-YOLOv3 paper: the first "stacking module" of each of three backbones.
title: The first stacking module of three backbones

paper:
  source: >-
    Deng et al., "A lightweight YOLOv3 algorithm used for safety helmet detection", Scientific Reports, 2022,
    doi:10.1038/s41598-022-15272-w, Tables 1 to 3
  notes:
    - These "FLOPs" are MACs priced as bytes, and cannot be compared with those of the paper's Table 4.

conditions: {size: 208}

models:
  - name: Residual block
    model: block:residual
    channels: 64
    published:
      kernels:
        1x1: {macs_mb: 338, weights_kb: 8}
        3x3: {macs_mb: 3042, weights_kb: 72}
        total: {macs_mb: 3380, weights_kb: 80}
  - name: CSP-Ghost-ResNet
    model: block:ghost
    channels: 32
    published:
      kernels:
        1x1: {macs_mb: 169, weights_kb: 4}
        3x3: {macs_mb: 47.53, weights_kb: 1.125}
        total: {macs_mb: 216.53, weights_kb: 5.125}
      note: the paper gives a saving of 93.59%.
  - name: ML-Darknet
    model: block:ghost
    channels: 16
    published:
      kernels:
        1x1: {macs_mb: 84.5, weights_kb: 2}
        3x3: {macs_mb: 23.765, weights_kb: 0.5625}
        total: {macs_mb: 108.265, weights_kb: 2.5625}
      note: >-
        Table 3's 1×1 row halves that of Tables 1 and 2, but half the width has a quarter of the 1×1 weights.
        Its totals, and its savings of 96.80% and 50%, carry that mistake.
