from jaxent import algebra
from tests.algebra.problems import TWO_MOMENTS


def test_ml_degree_reports_value_and_certainty():
    assert algebra.ml_degree(range(5)) == algebra.MLDegree(4, "proved")
    assert algebra.ml_degree(range(5), [1, 4, 6, 4, 1]) == algebra.MLDegree(1, "proved")
    assert algebra.ml_degree(TWO_MOMENTS) == algebra.MLDegree(17, "probable")
    independence = algebra.margin_features((5, 5), [0, 1])
    assert algebra.ml_degree(independence) == algebra.MLDegree(1, "lower bound")
