#!/usr/bin/env bash
# Stands first on the PATH under a runner's name, and starts the real one.
name=${0##*/} hooks=${0%/bin/*}
# Its folder leaves the PATH, or a version manager could lead back here.
own=${0%/*}:
PATH=${PATH//"$own"/}
real=
while read -r found; do
    [[ $real || $found -ef $0 ]] || real=$found
done <<<"$(type -aP "$name")"
[[ $real ]] || { echo "$name: command not found" >&2; exit 127; }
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
fi
exec "$real" "$@"
