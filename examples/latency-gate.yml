# Copy this to .github/workflows/, and adapt the two lines that are marked.
name: Latency gate

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the gate needs the base revision
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt # adapt: it must install archbench, and your own package with -e
      - name: Compare with the base branch
        env:
          SUITE: gate.yaml # adapt
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          status=0
          archbench gate "$SUITE" --base "$BASE" --out "$RUNNER_TEMP/gate" || status=$?
          if [ "$status" -eq 3 ]; then
            echo "::warning title=Latency gate::It could not tell whether a model got slower. See the summary."
            status=0
          fi
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: latency-gate
          path: ${{ runner.temp }}/gate
