// Every kernel that is written once for all devices: all but CheckRange, Sort and Nonzero.
// body.h says what a device supplies.
#pragma once

#include "kernels/portable/batch_norm.h"
#include "kernels/portable/checks.h"
#include "kernels/portable/convolution.h"
#include "kernels/portable/cross_entropy.h"
#include "kernels/portable/ctc.h"
#include "kernels/portable/elementwise.h"
#include "kernels/portable/grid_sample.h"
#include "kernels/portable/group_norm.h"
#include "kernels/portable/indexing.h"
#include "kernels/portable/layer_norm.h"
#include "kernels/portable/matmul.h"
#include "kernels/portable/optimizer.h"
#include "kernels/portable/pooling.h"
#include "kernels/portable/random.h"
#include "kernels/portable/recurrent.h"
#include "kernels/portable/reduction.h"
#include "kernels/portable/resample.h"
#include "kernels/portable/softmax.h"
#include "kernels/portable/sum_rows.h"
