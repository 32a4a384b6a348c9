"""Looking at background jobs, and stopping one, from outside the model's calls."""

from tests.harness import wait_until


def test_looking_and_stopping_leave_the_output_for_the_model(tools):
    sandbox, run = tools.sandbox, tools.runner.run
    # With exec no shell is left to print "Terminated" when its child is the first to die.
    script = "echo one; until [ -e go ]; do sleep 0.02; done; echo two; exec sleep 600"
    job, first = run(sandbox.start_job(["bash", "-c", "--", script], 0.1, 1000))
    run(sandbox.write_file("go", b""))
    wait_until(lambda: run(sandbox.job_tail(job)) == b"one\ntwo\n")
    assert run(sandbox.running_jobs()) == 1
    run(sandbox.stop_job(job))
    state = run(sandbox.job_states())[job]
    assert (state["command"], state["stopped"], run(sandbox.running_jobs())) == (script, True, 0)
    assert first.data + run(sandbox.poll_job(job)).data == b"one\ntwo\n"
    run(sandbox.close())
    assert run(sandbox.job_states()) == {}
