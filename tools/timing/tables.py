"""Markdown tables, printed a row at a time."""

import statistics


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_headings(*headings: str) -> None:
    print_row(*headings)
    print_row("---", *["---:"] * (len(headings) - 1))


def print_summary(rival: str, speedups: list[float]) -> None:
    mean = statistics.geometric_mean(speedups)
    print(f"\nSpeed-up over {rival}: geometric mean {mean:.2f}x, least {min(speedups):.2f}x.\n")
