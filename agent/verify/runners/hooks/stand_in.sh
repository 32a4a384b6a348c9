#!/usr/bin/env bash
# Stands first on the PATH under a runner's name, and starts the real one.
name=${0##*/} hooks=${0%/bin/*}
PATH=:$PATH: && PATH=${PATH//":$hooks/bin:"/:} && PATH=${PATH#:}
PATH=${PATH%:}
real=$(type -P "$name") || { echo "$name: command not found" >&2; exit 127; }
if [ -n "${KIMI_AGENT_REPORTS-}" ]; then
    case $name in
    go | cargo)
        if [[ " $* " == *" test "* ]]; then
            exec "$KIMI_AGENT_PYTHON" -I -S "$hooks/compiled.py" "$name" "$real" "$@"
        fi
        ;;
    *) # A command such as `PYTHONPATH=src pytest` has dropped the hook.
        if [[ :${PYTHONPATH-}: != *":$hooks/python:"* ]]; then
            export PYTHONPATH=$hooks/python${PYTHONPATH:+:$PYTHONPATH}
        fi
        ;;
    esac
    PATH=$hooks/bin:$PATH
fi
exec "$real" "$@"
