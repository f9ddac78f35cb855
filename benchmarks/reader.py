"""How the number reader's time grows with the text: ten times the text should take about ten times as long."""

import time
import timeit

from woc_ray import read_number

PIECES = ["1", "1,", "1 ", " ", "\n", "(", "{", "*", "½", "one ", "\\boxed{", "<think>", "Final answer: ", ". So "]


def seconds(piece, length):
    flood = piece * (length // len(piece))
    texts = [flood, f"Final answer: {flood} x", f"The answer is 5 x{flood}"]
    return min(
        timeit.repeat(lambda: [read_number(text) for text in texts], timer=time.process_time, number=1, repeat=5)
    )


if __name__ == "__main__":
    ratios = {piece: seconds(piece, 300_000) / seconds(piece, 30_000) for piece in PIECES}
    worst = max(ratios, key=ratios.get)
    print(f"ten times the text takes at most {ratios[worst]:.1f} times as long (worst: {worst!r} repeated)")
