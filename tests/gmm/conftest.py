import pytest


@pytest.fixture(params=[False, True], ids=["diagonal", "full"])
def full_covariance(request):
    return request.param
