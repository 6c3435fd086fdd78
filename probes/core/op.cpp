#include "probes/core/op.h"

#include <algorithm>
#include <cctype>
#include <map>

namespace culprit::probes {
namespace {

// Each row lists stems: ATen's, and beside them the engine's where it follows Python's name instead.
constexpr std::pair<Trait, std::string_view> kTraits[] = {
    {kCopies,
     "to to_copy type type_as cpu cuda float double half bfloat16 long int byte clone contiguous copy fill "
     "reshape reshape_as flatten ravel cat concat *stack repeat tile flip roll pad constant_pad_nd "
     "pad_sequence pin_memory where masked_fill index_put index_put_impl setitem"},
    {kSelects, "index getitem index_select gather masked_select take take_along_dim repeat_interleave diag"},
    {kStaysInRange,
     "mean max min amax amin maximum minimum median *pool1d *pool2d *pool3d interpolate upsample_* clamp* "
     "clip relu abs neg nan_to_num *dropout dropout1d dropout2d dropout3d"},
    {kAdds, "add sub rsub subtract"},
    {kMultiplies, "mul multiply"},
    {kDivides, "div divide truediv true_divide"},
    {kNegates, "neg negative rsub"},
    {kSums, "sum"},
    {kBounded,
     "relu relu6 hardtanh sigmoid tanh threshold_backward max_pool1d max_pool2d max_pool3d zero zeros* "
     "new_zeros ones* new_ones rand rand_like randn randn_like"},
    {kOverwrites, "copy fill zero normal uniform random exponential lift_fresh *_like new_*"},
    {kImitates, "*_as"},
    {kSetsItems, "setitem"},
    {kAllocates, "empty* new_empty* resize resize_as set"},
    {kFills, "zeros* ones* full* new_zeros new_ones new_full scalar_tensor"},
    {kCounts, "arange linspace logspace"},
    {kImports, "lift_fresh tensor as_tensor"},
    {kInspects, "item is_nonzero isnan isinf isfinite"},
    {kCollective, "*c10d*"},
    {kDetaches, "detach data"},
    {kFreezes, "requires_grad"},
    {kReshapes, "view reshape"},
    {kSqueezes, "squeeze"},
    {kBroadcasts, "broadcast_tensors"},
    {kLayer,
     "linear bilinear conv* matmul mm bmm addmm einsum embedding embedding_bag lstm* gru* rnn_* batch_norm "
     "layer_norm group_norm instance_norm rms_norm *attention"},
    {kRecurrent, "lstm gru rnn_tanh rnn_relu"},
    {kDropsOut, "*dropout dropout1d dropout2d dropout3d scaled_dot_product_attention"},
    {kKeepsStatistics, "*batch_norm instance_norm"},
    {kLooksUp, "embedding embedding_bag one_hot"},
    {kHasInplaceFlag, "*elu relu6 *dropout* hard* threshold silu mish"},
    {kSavesResult, "*elu sigmoid tanh *softmax exp *sqrt *norm reciprocal"},
    {kSoftmax, "softmax safe_softmax softmin gumbel_softmax"},
    {kSigmoid, "sigmoid hardsigmoid special_expit"},
    {kLogSoftmax, "log_softmax"},
    {kTakesScores,
     "cross_entropy cross_entropy_loss log_softmax binary_cross_entropy_with_logits "
     "multilabel_soft_margin_loss"},
    {kTakesLogs, "nll_loss* kl_div ctc_loss"},
    {kDraws, "multinomial bernoulli"},
    {kLogSumExp, "logsumexp"},
    {kLoss, "*loss* *entropy* kl_div"},
    {kClassLoss, "cross_entropy cross_entropy_loss nll_loss*"},
    {kPairsUp, "mse_loss l1_loss smooth_l1_loss huber_loss"},
    {kFused, "fused_*"},
    {kUnscales, "*unscale"},
    {kMaskFirst, "where"},
    {kMaskSecond, "masked_*"},
    {kCasts, "to to_copy type type_as float double half bfloat16 long int byte"},
    {kRounds, "round floor ceil trunc upsample_nearest*"},
    {kBlends, "upsample_linear* upsample_bi* upsample_tri* *avg_pool* grid_sampler*"},
    {kAccumulates, "cumsum"},
    {kKeepsAxes,
     "to to_copy type type_as cpu cuda float double half bfloat16 long int byte bool clone contiguous copy "
     "pin_memory add sub rsub subtract mul multiply div divide truediv true_divide neg negative abs pow "
     "square sqrt rsqrt exp log log1p sin cos erf reciprocal clamp* clip maximum minimum where masked_fill "
     "lerp addcmul nan_to_num *elu relu6 sigmoid tanh hard* silu mish softplus log_sigmoid logsigmoid glu "
     "*softmax softmin *dropout dropout1d dropout2d dropout3d conv* *pool1d *pool2d *pool3d batch_norm "
     "layer_norm group_norm instance_norm rms_norm normalize interpolate upsample_* pad constant_pad_nd flip "
     "roll cumsum gather pixel_shuffle pixel_unshuffle"},
    {kReduces, "sum mean max min amax amin logsumexp norm vector_norm linalg_vector_norm"},
    {kJoins, "cat concat concatenate"},
    {kStacks, "stack"},
    {kRegroups, "view reshape view_as reshape_as flatten unflatten ravel"},
    {kProduct, "matmul mm bmm addmm baddbmm"},
    {kLinear, "linear"},
    {kConvolves, "conv*"},
    {kAttends, "scaled_dot_product_attention"},
    {kLogarithm, "log log2 log10 log1p"},
    {kClamps, "clamp* clip"},
    {kRectifies, "*elu silu mish softplus"},
    {kDropsSign, "abs square"},
    {kSubtracts, "sub rsub subtract"},
    {kWantsFinite,
     "linalg_cholesky linalg_eig* linalg_svd* linalg_inv linalg_pinv linalg_lstsq linalg_solve "
     "linalg_matrix_rank cholesky svd inverse pinverse histc histogram"},
    {kRandom,
     "rand* normal uniform bernoulli multinomial exponential poisson gumbel_softmax *dropout dropout1d "
     "dropout2d dropout3d"},
    {kSeeds, "manual_seed"},
    {kExports, "resolve_neg"},
    {kIndexed, "index index_* getitem setitem gather take take_along_dim scatter*"},
    {kIndexesAxis, "index_select index_add index_copy index_fill index_reduce gather scatter*"},
};

/// The first row that fits counts.
constexpr std::pair<Domain, std::string_view> kDomains[] = {
    {Domain::Root, "sqrt rsqrt"},
    {Domain::Power, "pow"},
    {Domain::Logarithm, "log log2 log10"},
    {Domain::LogOnePlus, "log1p"},
    {Domain::Quotient, "div divide truediv true_divide"},
    {Domain::Reciprocal, "reciprocal"},
    {Domain::SignedUnit, "acos asin atanh arccos arcsin arctanh erfinv"},
    {Domain::Unit, "logit"},
    {Domain::FromOne, "acosh arccosh"},
    {Domain::Exponent, "exp expm1"},
    {Domain::Deviation, "std"},
    {Domain::Variance, "var"},
    {Domain::Epsilon, "normalize cosine_similarity"},
    {Domain::Length, "*norm *dist* hypot atan2"},
    {Domain::Mean, "mean"},
    {Domain::Masked, "*softmax *attention masked_fill where full*"},
    {Domain::Alignment, "*ctc_loss"},
};

bool fits(std::string_view pattern, std::string_view stem) {
  const bool any_start = pattern.starts_with('*'), any_end = pattern.ends_with('*');
  pattern = pattern.substr(any_start, pattern.size() - any_start - any_end);
  if (any_start && any_end) return stem.find(pattern) != std::string_view::npos;
  if (any_start) return stem.ends_with(pattern);
  return any_end ? stem.starts_with(pattern) : stem == pattern;
}

std::string stem_of(std::string_view name) {
  for (const std::string_view prefix : {"aten::", "_foreach"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  std::string stem(name.substr(0, name.find("Backward")));
  for (char& letter : stem) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  stem.erase(stem.find_last_not_of('_') + 1);
  return stem.erase(0, stem.find_first_not_of('_'));
}

Op look_up(std::string_view name) {
  Op op{.name = std::string(name), .stem = stem_of(name), .traits = kAnyOp};
  for (const auto& [each, row] : kTraits) {
    if (op.is_among(row)) op.traits |= each;
  }
  const auto* row = std::ranges::find_if(kDomains, [&](auto& each) { return op.is_among(each.second); });
  if (row != std::end(kDomains)) op.domain = row->first;
  return op;
}

}  // namespace

bool Op::is_among(std::string_view stems) const {
  for (std::size_t begin = 0, end = 0; begin < stems.size(); begin = end + 1) {
    end = std::min(stems.find(' ', begin), stems.size());
    if (fits(stems.substr(begin, end - begin), stem)) return true;
  }
  return false;
}

const Op& op_named(std::string_view name) {
  // Never destroyed: a watched program may run ops while the process exits.
  static auto& known = *new std::map<std::string, Op, std::less<>>;
  const auto found = known.find(name);
  return found != known.end() ? found->second : known.emplace(name, look_up(name)).first->second;
}

Mode mode_of(const Op& op, const ArgumentLookup& argument) {
  const auto first_of = [&](std::initializer_list<std::string_view> names, double otherwise) {
    for (const std::string_view name : names) {
      if (const std::optional<double> value = argument(name)) return *value;
    }
    return otherwise;
  };
  Mode mode{.training = first_of({"train", "training", "use_input_stats"}, 1) != 0};
  // An RNN drops values only between its layers.
  const bool can_drop = op.has(kDropsOut) || first_of({"num_layers"}, 1) > 1;
  const bool drops = can_drop && first_of({"p", "dropout", "dropout_p"}, 0) > 0;
  const bool has_statistics = argument("running_mean").has_value();
  mode.drops_values = mode.training && drops;
  mode.updates_statistics = mode.training && has_statistics;
  mode.differs_in_training = drops || has_statistics;
  mode.batch_first = op.has(kRecurrent) && first_of({"batch_first"}, 0) != 0;
  return mode;
}

}  // namespace culprit::probes
