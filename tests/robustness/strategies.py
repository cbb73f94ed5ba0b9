"""Hypothesis strategies that the fuzz tests share."""

from hypothesis import strategies as st

EDGE_VALUES = st.sampled_from(
    [
        "",
        "\0",
        "\ud800",
        "a",
        "1",
        "%00",
        "'",
        "NaN",
        "2026-02-30",
        "9" * 25,
        "x" * 300,
        2**63,
        -(2**63),
        1e308,
        0.5,
    ]
)
JSON_VALUES = st.recursive(
    EDGE_VALUES | st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=3), children, max_size=3)
    ),
    max_leaves=4,
)
URIS = st.builds("news://{}/{}".format, EDGE_VALUES, EDGE_VALUES) | st.just("news://{id}/{slug}")
