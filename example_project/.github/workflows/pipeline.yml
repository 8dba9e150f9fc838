name: pipeline

on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *" # live, to catch drift at the provider

permissions: {}

# One run at a time for a branch, so that two deploys never overlap.
concurrency:
  group: pipeline-${{ github.event_name }}-${{ github.ref }}

env:
  # Empty: the offline answerer. It is set here so that the gate and production share one reviewed value.
  CRUMB_MODEL: ""

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - run: uvx ruff check
      - run: uv run pytest

  # The job that `pytest-evalgate init` writes, plus `needs`.
  gate:
    needs: checks
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write # for the comment
    env:
      PROJECT: .
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # A pull request's base is HEAD^1. In the merge queue it may be further back.
          fetch-depth: ${{ github.event_name == 'merge_group' && '0' || '2' }}
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      # Build here whatever the app needs and git doesn't hold, such as a search index.
      # Three tries: this run's earlier attempt, this commit's earlier run, then the newest of any.
      - name: Restore the cache and earlier verdicts
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ env.PROJECT }}/.evalgate/store.sqlite*
          key: evalgate-${{ env.PROJECT }}-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: |
            evalgate-${{ env.PROJECT }}-${{ github.sha }}-${{ github.run_id }}-
            evalgate-${{ env.PROJECT }}-${{ github.sha }}-
            evalgate-${{ env.PROJECT }}-
      - name: Run the gate
        working-directory: ${{ env.PROJECT }}
        env:
          # Forks and Dependabot get no secrets. With a placeholder, a fully replayed run still stands.
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY || 'placeholder-without-secrets' }}
          FRESH: ${{ github.event_name == 'schedule' && 'yes' || '' }}
        run: uv run pytest --evalgate --evalgate-blame ${FRESH:+--evalgate-fresh}
      - name: Confirm that the run ended with a verdict
        if: ${{ !cancelled() }}
        working-directory: ${{ env.PROJECT }}
        run: uv run pytest-evalgate verdict
      - name: Save them, pass or fail, so that a re-run can't change the verdict
        if: ${{ always() && github.event_name != 'schedule' }}
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ env.PROJECT }}/.evalgate/store.sqlite*
          key: evalgate-${{ env.PROJECT }}-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() }}
        with:
          name: evalgate-report-${{ github.run_attempt }}
          include-hidden-files: true
          path: |
            ${{ github.workspace }}/**/.evalgate/report.html
            ${{ github.workspace }}/**/.evalgate/verdict.json
            ${{ github.workspace }}/**/.evalgate/evidence.jsonl
      - name: Keep one pull request comment up to date
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        continue-on-error: true # a fork's token can't comment
        working-directory: ${{ env.PROJECT }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          MARKER: <!-- evalgate ${{ env.PROJECT }} -->
        run: |
          body="$RUNNER_TEMP/comment.md"
          echo "$MARKER" > "$body"
          cat .evalgate/eval_summary.md >> "$body" || echo "evalgate gave no verdict. See the log." >> "$body"
          issues="repos/$GITHUB_REPOSITORY/issues"
          id=$(gh api --paginate "$issues/$NUMBER/comments" \
            --jq '.[] | select(.user.type == "Bot" and (.body | startswith(env.MARKER))) | .id' | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field "body=@$body"
          else
            gh api --silent "$issues/$NUMBER/comments" --field "body=@$body"
          fi

  # The one check to require. GitHub counts a skipped job as a success, and this doesn't.
  required:
    needs: [checks, gate]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - env:
          RESULTS: ${{ join(needs.*.result, ' ') }}
        run: |
          for result in $RESULTS; do
            [ "$result" = success ] || { echo "A job ended as: $result"; exit 1; }
          done

  deploy:
    needs: required
    if: github.event_name == 'push' && github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    environment: production
    permissions:
      contents: read
      id-token: write # workload identity
    env:
      CLOUDSDK_CORE_PROJECT: ${{ vars.GCP_PROJECT }}
      CLOUDSDK_RUN_REGION: ${{ vars.GCP_REGION }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.sha }} # the commit that the gate passed
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
        with:
          workload_identity_provider: ${{ vars.GCP_WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.GCP_SERVICE_ACCOUNT }}
      - name: Refuse to deploy a commit that main has moved on from, as a re-run would
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          newest=$(gh api "repos/$GITHUB_REPOSITORY/commits/main" --jq .sha)
          [ "$newest" = "$GITHUB_SHA" ] || { echo "main is now at $newest. Its own run deploys it."; exit 1; }
      - name: Deploy a revision that gets no traffic
        run: |
          gcloud run deploy crumb --quiet --source . --no-traffic --tag candidate \
            --revision-suffix "${GITHUB_SHA:0:12}-$GITHUB_RUN_ATTEMPT" \
            --update-env-vars "CRUMB_MODEL=$CRUMB_MODEL" --update-secrets ANTHROPIC_API_KEY=anthropic-api-key:latest
      - name: Smoke test it
        run: |
          url=$(gcloud run services describe crumb --format json | jq -er '.status.traffic[] | select(.tag == "candidate").url')
          curl --fail --silent --show-error --retry 3 "$url/health"
          uv run pytest -m smoke --evalgate-target="$url/chat"
      - name: Move traffic to it
        run: gcloud run services update-traffic crumb --to-revisions "crumb-${GITHUB_SHA:0:12}-$GITHUB_RUN_ATTEMPT=100"
