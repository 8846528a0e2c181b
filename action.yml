name: infercheck
description: Fail the build when a model server is misconfigured, or misses its gates under load.
branding:
  icon: check-circle
  color: green

inputs:
  command:
    description: probe or load.
    default: probe
  url:
    description: The server. For probe, one or more separated by spaces; for load, it replaces the scenario's.
  scenario:
    description: The scenario file, for load.
  client:
    description: For probe, fail only for what these clients would meet, such as "codex claude-code".
  api-key:
    description: The server's key. Give it from a secret.
  wait:
    description: How long to wait for the model to be ready, such as 5m.
  baseline:
    description: An earlier result.json, or its folder, to compare with.
  args:
    description: More flags. Quotes group words as in a shell, and nothing is expanded.
  artifact:
    description: The name under which the reports are uploaded. Empty uploads nothing.
    default: infercheck
  python-version:
    description: The Python that runs infercheck. The job's own is left as it is.
    default: "3.12"

outputs:
  verdict:
    description: pass, fail or invalid. Empty if the run left no result.
    value: ${{ steps.verdict.outputs.verdict }}
  results:
    description: The folder that holds result.json, report.html, summary.md and junit.xml.
    value: ${{ steps.install.outputs.results }}

runs:
  using: composite
  steps:
    # Leaving the job's environment alone also leaves out LD_LIBRARY_PATH, without which this Python cannot find its
    # own library on self-hosted runners and in containers. So each step that runs it sets that for itself.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - id: install
      name: Install infercheck
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -m venv "$RUNNER_TEMP/infercheck-venv"
        "$RUNNER_TEMP/infercheck-venv/bin/pip" install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        echo "results=$(mktemp -d "$RUNNER_TEMP/infercheck-results.XXXXXX")" >> "$GITHUB_OUTPUT"

    - id: check
      name: Run infercheck
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_URL: ${{ inputs.url }}
        INPUT_SCENARIO: ${{ inputs.scenario }}
        INPUT_CLIENT: ${{ inputs.client }}
        INPUT_API_KEY: ${{ inputs.api-key }}
        INPUT_WAIT: ${{ inputs.wait }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_ARGS: ${{ inputs.args }}
        PYTHON: ${{ steps.python.outputs.python-path }}
        RESULTS: ${{ steps.install.outputs.results }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        words=("$INPUT_COMMAND" "--out=$RESULTS")
        case "$INPUT_COMMAND" in
          probe)
            IFS=$' \t\n' read -r -d '' -a urls <<< "$INPUT_URL" || true
            IFS=$' \t\n' read -r -d '' -a clients <<< "$INPUT_CLIENT" || true
            words+=("${urls[@]}")
            for client in "${clients[@]}"; do words+=("--client=$client"); done
            ;;
          load) words+=(${INPUT_SCENARIO:+"$INPUT_SCENARIO"} ${INPUT_URL:+"--url=$INPUT_URL"}) ;;
          *)
            echo "error: the input 'command' must be probe or load" >&2
            exit 2
            ;;
        esac
        words+=(${INPUT_WAIT:+"--wait=$INPUT_WAIT"} ${INPUT_BASELINE:+"--baseline=$INPUT_BASELINE"})
        if [ -n "$INPUT_API_KEY" ]; then export INFERCHECK_API_KEY="$INPUT_API_KEY"; fi

        # shlex honours quotes without running or expanding anything, and exec lets a cancelled job save its result.
        bin="$RUNNER_TEMP/infercheck-venv/bin"
        exec "$bin/python" -I -c '
        import os, shlex, sys
        try:
            extra = shlex.split(os.environ["INPUT_ARGS"])
        except ValueError as error:
            print(f"error: the input args cannot be read: {error}", file=sys.stderr)
            sys.exit(2)
        os.execv(sys.argv[1], sys.argv[1:] + extra)
        ' "$bin/infercheck" "${words[@]}"

    - id: verdict
      name: Read the verdict
      if: always() && steps.install.outcome == 'success'
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        RESULTS: ${{ steps.install.outputs.results }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        if [ -f "$RESULTS/result.json" ]; then
          "$RUNNER_TEMP/infercheck-venv/bin/python" -I -c '
        import json, sys
        print("verdict=" + json.load(sys.stdin)["verdict"])
        ' < "$RESULTS/result.json" >> "$GITHUB_OUTPUT"
        fi

    # The folder is new, and holds only what infercheck wrote, from which keys have been removed.
    - name: Upload the reports
      if: always() && steps.install.outcome == 'success' && inputs.artifact != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.install.outputs.results }}
        if-no-files-found: ignore
