#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "engine/values/native.h"

namespace culprit::engine {

/// The base of built-in layers and of a config's own modules. All that a step can change lives in its
/// members, which is how snapshots and DataParallel's replicas reach it.
class Module : public Object {
 public:
  enum class Role : std::uint8_t { Plain, Parameter, Buffer, TransientBuffer, Child };
  struct Member {
    Symbol name;
    Value value;  ///< A parameter or buffer may be None.
    Role role;
  };

  /// Notes the current site as `created_at`.
  explicit Module(std::string type);

  std::string type_name() const override { return type_; }
  std::optional<Value> attribute(Symbol name) override;
  /// As in PyTorch, a Parameter or a module is registered, and a buffer stays a buffer.
  void set_attribute(Symbol name, const Value& value) override;
  const Native* method(Symbol name) const override;
  std::vector<std::string> member_names() const override;
  /// Names the site, runs forward(), notes itself in a ModelError as the `layer`, and tells the observers.
  Value call(Arguments arguments) final;
  void keep(Snapshot& snapshot) override;

  virtual Value forward(Arguments arguments) = 0;
  /// A copy of this object that shares its members' values.
  virtual std::shared_ptr<Module> shallow_copy() const = 0;
  /// For `isinstance`: its own type, and bases such as "Module".
  virtual bool is_a(std::string_view type) const { return type == type_ || type == "Module"; }

  /// Replaces any member of that name, in its place.
  void add(Symbol name, Value value, Role role);
  void remove(Symbol name);
  void remove_all(Role role);
  /// Null if there is none. A built-in layer has its constructor's arguments as plain members.
  const Value* find(Symbol name) const;
  const Member* find_member(Symbol name) const;
  const std::vector<Member>& members() const { return members_; }
  /// Where the members with this role are in members().
  std::span<const std::size_t> places_of(Role role) const;

  /// This module and all below it, parents first and each once, with dotted paths from this one.
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> named_modules();
  /// Each once, by its first path.
  std::vector<std::pair<std::string, Tensor>> named_parameters();
  std::vector<std::pair<std::string, Tensor>> named_buffers();
  /// With PyTorch's keys. Tied weights appear under each of their names.
  std::vector<std::pair<std::string, Tensor>> state_dict();

  /// `train()` and `eval()`, for this module and all below it.
  void set_training(bool mode);

  bool training = true;
  /// The last call that set `training`, and the path of the module that it was called on.
  std::optional<ConfigSite> mode_set_at;
  Symbol mode_set_on;

  /// Plain members that are computed anew for each forward, as weight_norm computes `weight`.
  std::vector<std::pair<Symbol, std::function<Tensor(Module&)>>> computed_members;

  Symbol path;  ///< Such as "net.bn1". The run names modules once its objects are built.
  ConfigSite created_at;
  /// The constructor's parameters in order, so that a fix can find an argument in the call.
  std::vector<Symbol> constructor_parameters;

 private:
  void index_member(std::size_t place);
  void index_all();

  std::string type_;
  std::vector<Member> members_;
  /// Places in `members_`, so that a container of many layers finds each at once.
  struct Index {
    std::unordered_map<std::uint32_t, std::size_t> by_name;
    std::map<Role, std::vector<std::size_t>> by_role;
  } index_;
};

/// The methods that every module has, such as `parameters` and `to`.
const Methods& module_methods();

/// `module.to(dtype)`: converts the floating parameters, their gradients and the floating buffers.
void convert_floats(Module& module, DType dtype);

/// `nn.Parameter(values)`: a new leaf on the same storage.
Tensor make_parameter(const Tensor& values, bool requires_grad = true);

/// `zero_grad()` for one parameter.
void clear_gradient(const Tensor& parameter, bool set_to_none);

}  // namespace culprit::engine
