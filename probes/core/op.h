// What an op means, whichever host ran it. Rules ask for traits and never compare names.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace culprit::probes {

using Traits = std::uint64_t;

enum Trait : Traits {
  // What becomes of the operands' values.
  kCopies = 1ULL << 0,        ///< Each is moved or cast, perhaps among others, as by `cat` or `where`.
  kSelects = 1ULL << 1,       ///< Some of the first operand's are copied.
  kStaysInRange = 1ULL << 2,  ///< The results lie about where the first operand's do: a mean, a clamp.
  kAdds = 1ULL << 3,          ///< Adds or subtracts.
  kMultiplies = 1ULL << 4,
  kDivides = 1ULL << 5,
  kNegates = 1ULL << 6,
  kSums = 1ULL << 7,
  kBounded = 1ULL << 8,     ///< Finite operands give finite results.
  kOverwrites = 1ULL << 9,  ///< The first operand's are not read.
  kImitates = 1ULL << 10,   ///< The second operand's are not read, as in `view_as`.
  kSetsItems = 1ULL << 11,  ///< It writes only some of the first operand's.

  // Where values come from, and where they go.
  kAllocates = 1ULL << 12,  ///< Returns memory that holds anything.
  kFills = 1ULL << 13,      ///< Returns one value throughout.
  kCounts = 1ULL << 14,     ///< Returns evenly spaced values.
  kImports = 1ULL << 15,    ///< Wraps values from Python or NumPy.
  kInspects = 1ULL << 16,   ///< Tells the program what a value is, or whether it is finite.
  kCollective = 1ULL << 17,
  kDetaches = 1ULL << 18,
  kFreezes = 1ULL << 19,
  kReshapes = 1ULL << 20,  ///< To a shape that the program gives.
  kSqueezes = 1ULL << 21,
  kBroadcasts = 1ULL << 22,  ///< Expands its operands to one shape.

  // Layers.
  kLayer = 1ULL << 23,  ///< Applies weights.
  kRecurrent = 1ULL << 24,
  kDropsOut = 1ULL << 25,
  kKeepsStatistics = 1ULL << 26,
  kLooksUp = 1ULL << 27,  ///< Takes indices first, as an embedding does.
  kHasInplaceFlag = 1ULL << 28,
  kSavesResult = 1ULL << 29,  ///< Its gradient reads its result, not its input.

  // Probabilities and losses.
  kSoftmax = 1ULL << 30,
  kSigmoid = 1ULL << 31,
  kLogSoftmax = 1ULL << 32,
  kTakesScores = 1ULL << 33,  ///< Turns its first operand into probabilities itself.
  kTakesLogs = 1ULL << 34,    ///< Wants the logarithms of probabilities.
  kDraws = 1ULL << 35,        ///< Samples from probabilities.
  kLoss = 1ULL << 36,
  kClassLoss = 1ULL << 37,
  kPairsUp = 1ULL << 38,  ///< A loss that broadcasts its input against its target.

  // Optimizers.
  kFused = 1ULL << 39,
  kUnscales = 1ULL << 40,  ///< GradScaler's look for overflows.

  // The operand that must be boolean.
  kMaskFirst = 1ULL << 41,
  kMaskSecond = 1ULL << 42,

  // What becomes of whole numbers.
  kCasts = 1ULL << 43,
  kRounds = 1ULL << 44,       ///< They stay as they are, or are left out.
  kBlends = 1ULL << 45,       ///< Neighbours are mixed, which gives the values between them.
  kAccumulates = 1ULL << 46,  ///< A running sum, which counts the places of a mask.

  // What becomes of the operands' axes.
  kKeepsAxes = 1ULL << 47,  ///< The result has them too, counted from the last, if perhaps with other sizes.
  kReduces = 1ULL << 48,    ///< It lacks those that the call names, or has them with size 1.
  kJoins = 1ULL << 49,      ///< The operands follow each other along the axis that the call names.
  kStacks = 1ULL << 50,     ///< They follow each other along a new axis.
  kRegroups = 1ULL << 51,   ///< The elements keep their row-major order, in another shape.
  kProduct = 1ULL << 52,    ///< Multiplies its last two operands as matrices.
  kLinear = 1ULL << 53,     ///< Applies weights along the last axis.
  kAttends = 1ULL << 54,    ///< Each row of its result blends the rows of its third operand.

  // What becomes of large values.
  kLogarithm = 1ULL << 55,
  kClamps = 1ULL << 56,
  kRectifies = 1ULL << 57,  ///< Positive ones stay large, and negative ones do not.
  kDropsSign = 1ULL << 58,
  kSubtracts = 1ULL << 59,

  kRandom = 1ULL << 60,
  kSeeds = 1ULL << 61,
  kExports = 1ULL << 62,  ///< The last op that values meet on their way to NumPy or a list.

  kAnyOp = 1ULL << 63,  ///< Every op has this.
};

/// Where an op, or its slope, stops being finite.
enum class Domain : std::uint8_t {
  Everywhere,
  Root,        ///< At 0 and below.
  Power,       ///< Like a root, unless the base is large.
  Logarithm,   ///< At 0 and below.
  LogOnePlus,  ///< At -1 and below.
  Quotient,    ///< Where the second operand is 0.
  Reciprocal,
  SignedUnit,  ///< At -1 and 1, and beyond.
  Unit,        ///< At 0 and 1, and beyond.
  FromOne,
  Exponent,
  Deviation,  ///< Of one element, or of equal ones.
  Variance,
  Length,     ///< At the origin.
  Epsilon,    ///< A length that has an `eps` argument.
  Mean,       ///< Of no elements.
  Masked,     ///< Where a whole row is -Inf.
  Alignment,  ///< Where a target needs more frames than its input has.
};

struct Op {
  std::string name;  ///< As the host spells it, and as reports show it: `add_`, `SqrtBackward0`.
  std::string stem;  ///< Without namespace, in-place mark or "Backward0", in lower case: `add`, `sqrt`.
  Traits traits = 0;
  Domain domain = Domain::Everywhere;

  /// Any of them.
  bool has(Traits wanted) const { return (traits & wanted) != 0; }
  /// Whether its stem is in a list with spaces between. A `*` at either end of an item stands for anything.
  /// This is for hosts, where they must know an op's own arguments.
  bool is_among(std::string_view stems) const;
  /// Whether large operands are what makes it non-finite, as they are not for a logarithm or a quotient.
  bool can_overflow() const {
    return domain == Domain::Everywhere || domain == Domain::Power ||
           (domain >= Domain::Exponent && domain <= Domain::Mean);
  }

  /// Whether it uses the values of an argument, and not just its shape or dtype.
  bool reads(std::size_t argument) const {
    return argument == 0 ? !has(kOverwrites) : argument != 1 || !has(kImitates);
  }
};

/// The one Op of that name, which lasts for good. An op that the table lacks has only kAnyOp.
const Op& op_named(std::string_view name);

/// How a call of a layer behaves because of the mode that it was given.
struct Mode {
  bool training = true;
  bool drops_values = false, updates_statistics = false;
  bool differs_in_training = false;  ///< It would do one of those two in train mode.
  bool batch_first = false;          ///< Of an RNN.
};

/// The ops for which mode_of() has anything to say.
inline constexpr Traits kHasMode = kRecurrent | kDropsOut | kKeepsStatistics;

/// An argument of a call by its name. A tensor gives 1, and None or an unknown name gives nothing.
using ArgumentLookup = std::function<std::optional<double>(std::string_view)>;

Mode mode_of(const Op& op, const ArgumentLookup& argument);

}  // namespace culprit::probes
