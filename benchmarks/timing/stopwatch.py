"""Run a command, and print its exit status, wall time, CPU time and peak bytes.

A child's peak starts from its parent's, so the parent has to be a process as small as this.
"""

import resource
import subprocess
import sys
import time

start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
wall_s, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10)
