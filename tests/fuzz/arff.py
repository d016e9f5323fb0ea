"""python -m tests.fuzz.arff -max_total_time=600"""

from tests.fuzz.harness import check_file, fuzz

SEEDS = [
    b"% c\n@relation r\n@attribute 1 {a,'b c',3}\n@attribute 2 real\n@attribute y {0,1}\n@data\n"
    b"a,1.5,0\n'b c',?,1,{2}\n{0 3,1 ?},{0.5} % d\n{}\n",
    b"@relation r\n@attribute 1 string\n@attribute t date 'dd/MM/yy HH:mm'\n@attribute d date\n"
    b"@attribute 2 integer\n@data\n'it\\'s\\u00e9',\"31/01/26 10:00\",2026-01-31T10:00,1,\n"
    b"{3 2}\n",
    b"@relation r\n@attribute b relational\n@attribute f real\n@attribute g {1,2}\n@end b\n"
    b"@attribute 1 real\n@attribute 2 real\n@data\n'1,2\\n?,1',1,2\n?,2,3\n",
]


def check(data: bytes):
    check_file(data, "arff")


if __name__ == "__main__":
    fuzz(check, SEEDS, ("arff", "words", "parts", "roles", "text_chunks"))
