# Blocks a pull request whose checkpoint is worse than the one in eval/baseline.parquet.
# The candidate is the folder checkpoint/. docs/tutorial.md makes the files in eval/.
# Set the repository variable VLMGAUGE_GIT_URL to the URL of vlmgauge's repository.
name: Gate the checkpoint

on:
  pull_request:
    paths: [checkpoint/**, eval/**]

permissions:
  contents: read

jobs:
  gate:
    # A real checkpoint wants a runner with a GPU.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install vlmgauge
        env:
          GIT_URL: ${{ vars.VLMGAUGE_GIT_URL }}
        run: |
          sudo apt-get update && sudo apt-get install -y libgl1 libglib2.0-0
          pip install "vlmgauge[server] @ git+$GIT_URL"

      # The dataset, the grid and the processor's options must be those that made the baseline.
      - name: Gate
        run: >
          vlmgauge gate --baseline eval/baseline.parquet --model ./checkpoint
          --dataset eval/questions.jsonl --policy eval/policy.yaml
          --corruptions motion_blur --severities 3 --rotate-options
          --processor-option do_image_splitting=false
          --junit gate.xml --markdown gate.md --report gate.html

      - name: Show the verdict
        if: ${{ !cancelled() && hashFiles('gate.md') != '' }}
        run: cat gate.md >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: gate.*
