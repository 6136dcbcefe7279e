import subprocess

import psutil

from dalsegno.worker.launch.keeper import kill_until_gone


def test_a_process_that_is_slow_to_die_is_waited_for_though_it_is_found_no_more():
    class Slow(psutil.Process):
        lives = 3

        def kill(self):
            self.lives -= 1
            if not self.lives:
                super().kill()

    with subprocess.Popen(["sleep", "60"]) as child:
        found = iter([[Slow(child.pid)]])
        kill_until_gone(lambda: next(found, []))
        status = child.poll()
        child.kill()
    assert status == -9
