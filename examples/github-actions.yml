# Save as .github/workflows/gpu-matrix.yml, in a repository that has a matrix.yaml.
# Set the repository variable CUDAMATRIX_GIT to the address that you cloned cudamatrix from.
name: GPU matrix

# Not on pull requests: a stranger's would run on your own machine.
on:
  push:
    branches: [main]
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  matrix:
    runs-on: [self-hosted, linux, x64, gpu]
    timeout-minutes: 360
    concurrency: gpu-matrix
    steps:
      - uses: actions/checkout@v4
      - name: Install cudamatrix
        env:
          SOURCE: ${{ vars.CUDAMATRIX_GIT }}
        run: |
          python3 -m venv "$RUNNER_TEMP/cudamatrix"
          "$RUNNER_TEMP/cudamatrix/bin/pip" install "git+$SOURCE"
          echo "$RUNNER_TEMP/cudamatrix/bin" >> "$GITHUB_PATH"
      - run: cudamatrix doctor
      - name: Run the matrix, and fail on news
        run: cudamatrix run --strict --report "$RUNNER_TEMP"/gpu/report.{html,md,xml}
      - if: always()
        run: cat "$RUNNER_TEMP/gpu/report.md" >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gpu-matrix
          path: ${{ runner.temp }}/gpu
