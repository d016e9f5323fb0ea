"""python -m tests.fuzz.csv_table -max_total_time=600

It covers the layout, the spelling of numbers, and where rows start and end.
"""

from tests.fuzz.harness import check_file, fuzz

SEEDS = [
    b'Title,,\n1,2,x,y\n"a\n""b",2,"$1,234.50",1\n\n,,,\n5" c,(3),12%,2\n1,2,x,y\n',
    "sep=;\r\n;1;2;y\r\n0;31.01.2026;1.234,5;1,5\r\n1;01/13/2026;\u22121 000 €;2\r\n".encode(),
    "1\t2\ty\nä\t1e3\t7\n".encode("utf-16"),
]


def check(data: bytes):
    check_file(data, "csv")


if __name__ == "__main__":
    fuzz(check, SEEDS, ("csv", "roles", "text_chunks"))
