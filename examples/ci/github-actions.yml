# Copy to .github/workflows/. It judges a checkpoint against the production model, and promotes it on request.
name: Verdict

on:
  workflow_dispatch:
    inputs:
      checkpoint:
        description: A checkpoint, such as RUN:latest
        required: true
      promote:
        description: Make it the production model if it passes
        type: boolean

permissions:
  contents: read

jobs:
  verdict:
    runs-on: ubuntu-latest # it must be able to reach the API
    timeout-minutes: 120
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the client, which holds no torch
        env:
          SOURCE: ${{ vars.DALSEGNO_SOURCE }} # your copy of Dal Segno, as git+https://...@COMMIT
        run: pip install "$SOURCE"
      - name: Evaluate
        env:
          DALSEGNO_URL: ${{ vars.DALSEGNO_URL }}
          DALSEGNO_TOKEN: ${{ secrets.DALSEGNO_TOKEN }} # of the role member
          CHECKPOINT: ${{ inputs.checkpoint }}
          PROMOTE: ${{ inputs.promote && 'production' || '' }}
        run: >-
          dalsegno evaluate --baseline @production ${PROMOTE:+--promote "$PROMOTE"}
          --markdown "$GITHUB_STEP_SUMMARY" --junit verdict.xml -- "$CHECKPOINT"
      - uses: actions/upload-artifact@v5
        if: always()
        with:
          name: verdict
          path: verdict.xml
