#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <typeinfo>

#include <luge/core/error.hpp>

namespace luge {

/// An object of any class derived from `Base`, taken by value or as a `std::unique_ptr`.
template <class Base>
class Owned {
 public:
  template <std::derived_from<Base> Derived>
  Owned(Derived object) : object_(new Derived(std::move(object))) {}

  template <std::derived_from<Base> Derived>
  Owned(std::unique_ptr<Derived> object) : object_(std::move(object)) {
    require(object_ != nullptr, "expected an object, got a null pointer");
  }

  Base& operator*() const { return *object_; }
  Base* operator->() const { return object_.get(); }

 private:
  std::unique_ptr<Base> object_;
};

/// A class's name with no namespaces and no template arguments, for messages.
std::string short_name(const std::type_info& type);

}  // namespace luge
