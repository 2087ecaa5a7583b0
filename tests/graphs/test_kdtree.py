from running import python


def test_a_tree_of_points_along_an_axis_is_built_in_a_process_that_flushes_denormals():
    code = "import torch; from unraster.graphs.kdtree import KDTree; torch.set_flush_denormal(True); "
    code += "print(KDTree([[50 * (n > 36), n / 10] for n in range(40)]).query([0, 1.01])[1])"
    assert python("-c", code)[0] == "10\n"
