"""The number reader's time: for an ordinary reply, and as the text grows. PYTHONPATH selects the release."""

import time
import timeit

from woc_ray import read_number

PIECES = ["1", "1,", "1 ", " ", "\n", "(", "{", "*", "½", "one ", "\\boxed{", "<think>", "Final answer: ", ". So "]
PIECES += ["\nQ: 1?", "\nProblem:", "\nHow many ", "-\\,", "1 = ", '"answer": ', "Note.\n", "It is:\n", "1!", "\\\\"]
WORKING = (
    "Reasoning: A cup holds about 237 ml. A standard marble is 16 mm across, so its volume is about 2.14 ml.\n"
    "Spheres poured at random fill about 60% of a container, which leaves 237 × 0.6 = 142 ml of glass.\n"
    "Dividing by the volume of one marble gives 142 / 2.14, and the cup's taper changes that a little.\n\n"
)
ENDINGS = ["Final answer: {}", "**Final answer:** about {} marbles", r"It is \(\boxed{{{}}}\).", "So {} marbles fit."]


def seconds(texts):
    return min(
        timeit.repeat(lambda: [read_number(text) for text in texts], timer=time.process_time, number=1, repeat=5)
    )


def floods(piece, length):
    flood = piece * (length // len(piece))
    return [flood, f"Final answer: {flood} x", f"The answer is 5 x{flood}", f"Final answer:\nIt is:\n{flood}."]


if __name__ == "__main__":
    for ending in ENDINGS:
        crowd = [WORKING + ending.format(40 + index % 50) for index in range(2000)]
        print(f"{seconds(crowd) / len(crowd) * 1e6:.1f} µs for a reply that ends {ending.format(62)!r}")
    ratios = {piece: seconds(floods(piece, 300_000)) / seconds(floods(piece, 30_000)) for piece in PIECES}
    worst = max(ratios, key=ratios.get)
    print(f"ten times the text takes at most {ratios[worst]:.1f} times as long (worst: {worst!r} repeated)")
