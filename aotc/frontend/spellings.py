"""What TFLite and ONNX call each operator of the IR. A code may become several operators, and stands by its chief."""

from aotc.ir import Op

# The TFLite codes, then the ONNX ones, with com.microsoft shortened to ms and ai.onnx.ml to ml.
_SPELLINGS = {
    "abs": ("ABS", ""),
    "add": ("ADD", "Add Sum ms.QLinearAdd"),
    "affine": ("", "BatchNormalization"),
    "arg_max": ("ARG_MAX TOPK_V2", "ArgMax"),
    "arg_min": ("ARG_MIN", "ArgMin"),
    "arithmetic": (
        "ADD ADD_N DIV FLOOR_DIV FLOOR_MOD LOCAL_RESPONSE_NORMALIZATION MUL POW SUB",
        "Add Div Mul Pow ReduceProd Sub ml.Normalizer ml.Scaler",
    ),
    "average_pool": ("AVERAGE_POOL_2D", "AveragePool ms.QLinearAveragePool"),
    "cast": ("CAST", "Cast CastLike"),
    "clamp": ("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1", "Clip Relu"),
    "compare": (
        "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_NOT NOT_EQUAL",
        "Equal Greater GreaterOrEqual Less LessOrEqual Not ml.Binarizer ml.OneHotEncoder",
    ),
    "concat": ("CONCATENATION PACK", "Concat ms.QLinearConcat"),
    "conv1d": ("", "Conv ConvInteger QLinearConv"),
    "conv2d": ("CONV_2D DEPTHWISE_CONV_2D", "Conv ConvInteger QLinearConv"),
    "conv_transpose": ("TRANSPOSE_CONV", "ConvTranspose"),
    "cumsum": ("CUMSUM", "CumSum"),
    "dense": (
        "FULLY_CONNECTED",
        "Gemm MatMul MatMulInteger QLinearMatMul ml.LinearClassifier ml.LinearRegressor "
        "ms.DynamicQuantizeMatMul ms.MatMulIntegerToFloat ms.MatMulNBits ms.QGemm",
    ),
    "depth_to_space": ("DEPTH_TO_SPACE", "DepthToSpace"),
    "dequantize": ("DEQUANTIZE", "DequantizeLinear ms.DequantizeLinear"),
    "div": ("DIV", ""),
    "gather": ("EMBEDDING_LOOKUP GATHER GATHER_ND", "Gather GatherND ml.ArrayFeatureExtractor"),
    "grid_sample": ("", "GridSample ms.GridSample"),
    "gru_cell": ("", "GRU"),
    "hard_swish": ("HARD_SWISH", ""),
    "interpolated_table": ("EXP GELU LOG RSQRT", ""),
    "l2_normalize": ("L2_NORMALIZATION", ""),
    "leaky_relu": ("LEAKY_RELU", ""),
    "log_softmax": ("LOG_SOFTMAX", "LogSoftmax"),
    "logistic": ("LOGISTIC", ""),
    "loop": ("WHILE", "GRU LSTM RNN"),
    "lstm": ("UNIDIRECTIONAL_SEQUENCE_LSTM", ""),
    "lstm_cell": ("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM"),
    "matmul": ("BATCH_MATMUL", "Einsum Gemm MatMul QLinearMatMul"),
    "max_pool": ("MAX_POOL_2D", "MaxPool"),
    "maximum": ("LOGICAL_OR MAXIMUM", "Max Or"),
    "mean": ("MEAN", "GlobalAveragePool ReduceMean ms.QLinearGlobalAveragePool"),
    "minimum": ("LOGICAL_AND MINIMUM", "And Min"),
    "mirror_pad": ("MIRROR_PAD", "Pad"),
    "mul": ("MUL", "Mul ms.QLinearMul"),
    "pad": ("PAD PADV2", "Pad"),
    "prelu": ("PRELU", "PRelu"),
    "quantize": ("QUANTIZE", "QuantizeLinear ms.QuantizeLinear"),
    "reduce_max": ("REDUCE_ANY REDUCE_MAX", "GlobalMaxPool ReduceMax"),
    "reduce_min": ("REDUCE_ALL REDUCE_MIN", "ReduceMin"),
    "relu": ("", "Relu"),
    "requantize": ("QUANTIZE", "QuantizeLinear"),
    "reshape": ("EXPAND_DIMS RESHAPE SQUEEZE", "Flatten Reshape Squeeze Unsqueeze"),
    "resize": ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "Resize Upsample"),
    "rsqrt": ("RSQRT", ""),
    "select": ("DYNAMIC_UPDATE_SLICE ONE_HOT SELECT SELECT_V2", "Where ml.Imputer"),
    "rfft": ("COMPLEX_ABS IMAG REAL RFFT2D", "DFT STFT"),
    "slice": ("REVERSE_V2 SLICE SPLIT SPLIT_V STRIDED_SLICE UNPACK", "Slice Split"),
    "softmax": ("SOFTMAX", "Softmax ms.QLinearSoftmax"),
    "space_to_depth": ("SPACE_TO_DEPTH", "SpaceToDepth"),
    "squared_difference": ("SQUARED_DIFFERENCE", ""),
    "standardize": ("", "GroupNormalization InstanceNormalization LayerNormalization LpNormalization RMSNormalization"),
    "sub": ("SUB", "Sub"),
    "sum": ("SUM", "ReduceSum"),
    "svdf": ("SVDF", ""),
    "tanh": ("TANH", ""),
    "tile": ("BROADCAST_TO FILL TILE", "Expand Tile"),
    "transpose": ("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE", "Transpose"),
    "unary": (
        "CEIL COS ELU EXP FLOOR GELU LOG NEG ROUND SIGN SIN SQRT SQUARE",
        "Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Neg Reciprocal Round Sigmoid "
        "Sign Sin Softplus Sqrt Tanh ms.Gelu ms.QLinearLeakyRelu ms.QLinearSigmoid",
    ),
}


def tflite_codes(op: type[Op]) -> tuple[str, ...]:
    return tuple(_SPELLINGS.get(op.name, ("", ""))[0].split())


def onnx_codes(op: type[Op]) -> tuple[str, ...]:
    codes = _SPELLINGS.get(op.name, ("", ""))[1]
    return tuple(codes.replace("ms.", "com.microsoft.").replace("ml.", "ai.onnx.ml.").split())
