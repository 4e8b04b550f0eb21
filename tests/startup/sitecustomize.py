"""Each process that a test starts runs this first.

Such a process lives for seconds, and would spend a third of them collecting garbage among torch's
modules, as it imports them and as it ends.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
