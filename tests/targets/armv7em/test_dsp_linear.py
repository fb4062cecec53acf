from aotc.targets.armv7em import depthwise, matrix
from tests.support.graphs import conv_layer, dense_layer, depthwise_layer, layers
from tests.support.kernel_tester import check_kernels


def test_matrix():
    graphs = layers(1, 120, (conv_layer, conv_layer, dense_layer), residual=False)
    kernels = check_kernels(matrix.KERNELS, "cortex-m4", graphs, cases_per_kernel=50)
    print(len(kernels))


def test_depthwise():
    check_kernels(depthwise.KERNELS, "cortex-m4", layers(2, 60, (depthwise_layer,)), cases_per_kernel=40)
