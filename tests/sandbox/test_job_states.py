"""Looking at background jobs, and stopping one, from outside the model's calls."""

from tests.harness import wait_until


def test_looking_and_stopping_leave_the_output_for_the_model(tools):
    sandbox, run = tools.sandbox, tools.runner.run
    # With exec no shell is left to print "Terminated" when its child is the first to die.
    script = "echo one; until [ -e go ]; do sleep 0.02; done; echo two; exec sleep 600"
    job, first = run(sandbox.jobs.start(["bash", "-c", "--", script], 0.1, 1000))
    run(sandbox.write_file("go", b""))
    wait_until(lambda: run(sandbox.jobs.tail(job.id)) == b"one\ntwo\n")
    assert sandbox.jobs.running == [job]
    run(sandbox.jobs.stop(job.id))
    assert (job.command, job.ending, sandbox.jobs.running) == (script, "stopped", [])
    assert first.data + run(sandbox.jobs.poll(job.id)).data == b"one\ntwo\n"
    run(sandbox.close())
    assert sandbox.jobs.known == []
