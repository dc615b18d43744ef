"""Runs the real fairseq commands in forks of a process that has torch and fairseq imported, and nothing of polyfeed.

Those imports are most of a short run's time. Usage: python server.py DESCRIPTOR, of a listening Unix socket.
It ends when its standard input does.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys

import fairseq  # noqa: F401
import numba.core.registry
import numpy as np
import torch._dynamo  # every optimiser imports it
import torch.distributed.run


def next_request(listener):
    """Returns in a new process for each connection."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                streams = socket.recv_fds(client, 1, 3)[1]
                request = json.loads(client.makefile().readline())
                supervise(client)
                return streams, *request
    os._exit(0)


def supervise(client):
    """Returns in the command's process. Its parent reports the exit status, or ends it if the client goes away."""
    if (command := os.fork()) == 0:
        return
    while not (ended := os.waitpid(command, os.WNOHANG))[0]:
        if select.select([client], [], [], 0.02)[0]:
            os.kill(command, signal.SIGKILL)
    try:
        client.sendall(bytes([os.waitstatus_to_exitcode(ended[1]) % 256]))
    finally:
        os._exit(0)


numba.core.registry.cpu_target.target_context.refresh()
gc.freeze()
if "triton" in sys.modules:
    atexit.register(gc.unfreeze)  # or its bindings report what is frozen as leaked
with socket.socket(fileno=int(sys.argv[1])) as listening:
    descriptors, sys.argv, environment, folder = next_request(listening)
for number, descriptor in enumerate(descriptors):
    os.dup2(descriptor, number)
    os.close(descriptor)
os.chdir(folder)
os.environ.clear()
os.environ.update(environment)
np.random.seed()
torch.seed()
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
