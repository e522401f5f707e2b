"""Commands in processes of their own, which a test can interrupt or kill.

Inspect and the client libraries take seven seconds to import, so each process is forked from one that has them already.
This package is not among them: it is imported anew, with the command's own folder and environment.
"""

import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import time
from pathlib import Path

import tiktoken.registry

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["support.preloaded"])


class Command:
    def __init__(self, program, *arguments, env=None, cwd="."):
        """The program is `inspect`, `mrcr` or the path of a script."""
        self._words = [str(word) for word in (program, *arguments)]
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115 - it lives as long as this does
        environment, folder = os.environ | (env or {}), Path(cwd).absolute()
        self._process = _FORKS.Process(target=_run, args=(self._words, environment, folder, self._output.name))
        self._process.daemon = True
        self._process.start()

    @property
    def pid(self):
        return self._process.pid

    @property
    def output(self):
        return Path(self._output.name).read_text("utf-8")

    def wait_until(self, condition):
        while not condition():
            assert self._process.is_alive(), self.output
            time.sleep(0.02)

    def finish(self):
        """Its exit status and output."""
        self._process.join()
        print("$", *self._words, f"\n{self.output}", file=sys.stderr)  # shown if the test fails
        return self._process.exitcode, self.output

    def stop(self, with_signal=signal.SIGKILL):
        if self._process.is_alive():
            os.kill(self._process.pid, with_signal)
        return self.finish()


def shell(program, *arguments, **options):
    return Command(program, *arguments, **options).finish()


def python(source, *arguments, **options):
    Path("program.py").write_text(source, "utf-8")
    return shell(Path("program.py").absolute(), *arguments, **options)


def _run(words, environment, folder, output):
    if environment["TIKTOKEN_CACHE_DIR"] != os.environ["TIKTOKEN_CACHE_DIR"]:
        tiktoken.registry.ENCODINGS.clear()  # the command must not have the vocabulary that was read for it
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    file = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(file, stream.fileno())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore Ctrl-C
    sys.argv = words
    runpy.run_path(str(Path(sys.executable).parent / words[0]), run_name="__main__")
