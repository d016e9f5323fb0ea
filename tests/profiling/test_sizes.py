from streams.profiling.sizes import Sizing, hash_bucket_size_for


def test_steps_cover_every_row_of_every_epoch():
    sizing = Sizing(batch_size=100, epochs=3)
    assert (sizing.steps(1_001), sizing.decay_steps(1_001)) == (31, 8)
    assert (sizing.steps(1), sizing.decay_steps(1)) == (1, 1)


def test_embeddings_grow_slowly_up_to_a_limit_unless_one_size_is_given():
    entries = [0, 16, 17, 1_000, 10**6, 10**9]
    assert list(map(Sizing().embedding_dim_for, entries)) == [4, 4, 8, 12, 64, 64]
    assert set(map(Sizing(embedding_dim=10).embedding_dim_for, entries)) == {10}


def test_hash_tables_have_less_room_to_spare_as_they_grow():
    sizes = map(hash_bucket_size_for, [2, 123, 5_000, 123_456, 3 * 10**6, 10**8])
    assert list(sizes) == [200, 13_000, 100_000, 1_300_000, 10**7, 2 * 10**8]


def test_a_small_file_gets_fewer_buckets():
    assert list(map(Sizing().buckets_for, [1, 100, 10**6])) == [2, 10, 32]
