"""Plays many drills in a row in one home, and then leaves one open. Prints memory and disk along the way."""

import argparse
import subprocess
import time

from measuring import GPUDRILL, show, subject


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drills", type=int, default=200)
    parser.add_argument("--minutes", type=int, default=240, help="how long the last drill is left open")
    given = parser.parse_args()
    with subject() as lab:
        for number in range(1, given.drills + 1):
            (seconds,) = lab.seconds([GPUDRILL, "start", "--seed", str(number), "--json"])
            show(f"drill {number}", lab.megabytes(), "MB", f"{lab.disk_megabytes():.1f} MB of disk, {seconds:.0f} s")
            try:
                lab.json("submit")
            except subprocess.CalledProcessError as error:
                if error.returncode != 1:  # unanswered, it fails
                    raise
        lab.start("gpu-overheating")
        for minutes in range(0, given.minutes + 1, 10):
            time.sleep(600 if minutes else 0)
            show(f"open for {minutes} minutes", lab.megabytes(), "MB", f"{lab.disk_megabytes():.1f} MB of disk")
        show("solve", lab.json("solve")["score"], "points")


if __name__ == "__main__":
    main()
