"""python -m tests.fuzz.libsvm -max_total_time=600"""

from tests.fuzz.harness import check_file, fuzz

SEEDS = [
    b"# c\n+1 qid:3 1:0.5 2:1e3 # d\n-1 2:0 1:7 10:nan\n",
    b"1,2 1:1\n\n1:2\t2:?\r\nword\n",
]


def check(data: bytes):
    check_file(data, "libsvm")


if __name__ == "__main__":
    fuzz(check, SEEDS, ("libsvm", "words", "parts", "roles", "text_chunks"))
