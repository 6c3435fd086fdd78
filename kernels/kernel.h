// The closed table of kernels. A launch is a plain value, and its effect depends on nothing but its
// fields and the memory that they name, so a probe can keep it and launch it again.
//
// Unless a kernel says otherwise:
// - its outputs come first, are overwritten in full, and overlap neither themselves nor its inputs;
// - arrays may have any strides, and may be empty; axes count from 0 and are never negative;
// - half types are widened to float32, and rounded once at the end;
// - it checks nothing: the engine has already refused shapes and dtypes that do not fit.
#pragma once

#include <variant>

#include "kernels/table/checks.h"
#include "kernels/table/ctc.h"
#include "kernels/table/elementwise.h"
#include "kernels/table/indexing.h"
#include "kernels/table/matmul.h"
#include "kernels/table/normalization.h"
#include "kernels/table/optimizer.h"
#include "kernels/table/random.h"
#include "kernels/table/recurrent.h"
#include "kernels/table/reduction.h"
#include "kernels/table/softmax.h"
#include "kernels/table/spatial.h"

namespace culprit::kernels {

using Kernel = std::variant<Copy, Fill, Arange, Map, ScanNonFinite, CheckRange, Reduce, ArgReduce, Cumulate,
                            Sort, Random, Dropout, Gather, Scatter, SumRows, Nonzero, SearchSorted, MatMul,
                            Conv, ConvBackwardData, ConvBackwardWeights, MaxPool, MaxPoolBackward, AvgPool,
                            Resample, GridSample, GridSampleBackward, Softmax, SoftmaxBackward, CrossEntropy,
                            CrossEntropyBackward, CtcLoss, CtcLossBackward, BatchNorm, BatchNormBackward,
                            LayerNorm, LayerNormBackward, GroupNorm, GroupNormBackward, Rnn, RnnBackward,
                            SgdUpdate, AdamUpdate, RmspropUpdate, AdadeltaUpdate, AdagradUpdate>;

}  // namespace culprit::kernels
