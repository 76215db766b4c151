# Validates on a remote GPU from a runner that has none. Copy it into .github/workflows/, then set
#   the variable OPWIRE_SOURCE  the git URL of opwire, with a commit: https://HOST/opwire.git@SHA
#   the variable OPWIRE_URL     the server, over HTTPS
#   the secret   OPWIRE_TOKEN   its token
name: Validate on a GPU

# Not pull_request: one from a fork gets no secrets.
on: [push, workflow_dispatch]

permissions:
  contents: read

jobs:
  validate:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the client
        env:
          SOURCE: ${{ vars.OPWIRE_SOURCE }}
        run: pip install "git+$SOURCE"
      # With --device cuda, a server that has no GPU fails the job.
      # For a kernel of your own, name its op and add --candidate module:function.
      - name: Validate
        env:
          OPWIRE_URL: ${{ vars.OPWIRE_URL }}
          OPWIRE_TOKEN: ${{ secrets.OPWIRE_TOKEN }}
        run: >-
          mkdir -p reports &&
          opwire validate --url "${OPWIRE_URL:?}" --device cuda
          --junit reports/junit.xml --html reports/report.html --failures reports/failures
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: opwire-reports
          path: reports
