# The shell of a test command reads this first. It leads each runner to its hook.
#
# A hook makes an empty file in KIMI_AGENT_REPORTS as its runner starts, and the report goes there,
# so an empty file is a run that was cut short. It hides the variable from the tests, so that a
# runner which a test starts is not taken for the suite.
_hooks=${BASH_SOURCE[0]%/*}
export KIMI_AGENT_REPORTS=$_hooks/reports
export PYTHONPATH=$_hooks/python${PYTHONPATH:+:$PYTHONPATH}
export NODE_OPTIONS="${NODE_OPTIONS:+$NODE_OPTIONS }--require \"$_hooks/node.cjs\""
export TOX_TESTENV_PASSENV="${TOX_TESTENV_PASSENV-} KIMI_AGENT_* PYTEST_ADDOPTS PYTHONPATH"
if [ -n "${KIMI_AGENT_GO_ON-}" ]; then
    export MAVEN_OPTS="${MAVEN_OPTS-} -Dmaven.test.failure.ignore=true"
fi
mkdir -p "$_hooks"/bin/{compiled,interpreted}
# Only what is installed gets a stand-in, so that a missing program is still missing.
for _name in compiled/{go,cargo} interpreted/{pytest,python,python3}; do
    if type -P "${_name#*/}" >/dev/null; then
        ln -sf ../../stand_in.sh "$_hooks/bin/$_name"
    fi
done
export PATH=$_hooks/bin/compiled:$_hooks/bin/interpreted:$PATH
unset _hooks _name
