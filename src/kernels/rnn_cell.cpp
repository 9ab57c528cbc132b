#include "kernels/rnn_cell.hpp"

#include "kernels/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rnn_cell.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace luge::kernels::HWY_NAMESPACE {

// Addresses one SIMD vector of hidden units in any array of a time step.
template <class T>
struct UnitVector {
  Index size, offset, count;

  HWY_INLINE Vec<T> read(const T* array, Index gate = 0) const { return load(array + gate * size + offset, count); }
  HWY_INLINE Vec<T> write(Vec<T> value, T* array, Index gate = 0) const {
    store(value, array + gate * size + offset, count);
    return value;
  }
  HWY_INLINE Vec<T> sum_gate_inputs(const CellStep<T>& s, Index gate) const {
    return hn::Add(read(s.gates, gate), read(s.hidden_gates, gate));
  }
  HWY_INLINE Vec<T> sum_hidden_gradients(const CellGradient<T>& s) const {
    return hn::Add(read(s.grad_output), read(s.grad_hidden));
  }
};

template <class T, template <class> class Step, void (*... passes)(const Step<T>&, UnitVector<T>)>
void run_passes(const Step<T>& source) {
  const Step<T> step = source;  // a copy, which the stores cannot alias
  const auto run_pass = [&]<auto pass>() LUGE_LAMBDA {
    for_each_vector<T>(step.size,
                       [&](Index offset, Index count) LUGE_LAMBDA { pass(step, {step.size, offset, count}); });
  };
  (run_pass.template operator()<passes>(), ...);
}

// The input gradient of an activation, from its output gradient and its output `y`.
template <class V>
HWY_INLINE V sigmoid_backward(V grad_output, V y) {
  return hn::Mul(grad_output, hn::NegMulAdd(y, y, y));
}

template <class V>
HWY_INLINE V tanh_backward(V grad_output, V y) {
  return hn::Mul(grad_output, hn::NegMulAdd(y, y, splat<Lane<V>>(1)));
}

template <bool relu, class T>
HWY_INLINE void elman_forward(const CellStep<T>& s, UnitVector<T> u) {
  const Vec<T> preactivation = u.sum_gate_inputs(s, 0);
  u.write(u.write(relu ? clamp_min(preactivation, 0) : compute_tanh(preactivation), s.gates), s.next_hidden);
}

template <bool relu, class T>
HWY_INLINE void elman_backward(const CellGradient<T>& s, UnitVector<T> u) {
  const Vec<T> y = u.read(s.gates);
  u.write(relu ? hn::IfThenZeroElse(hn::Le(y, splat<T>(0)), u.sum_hidden_gradients(s))
               : tanh_backward(u.sum_hidden_gradients(s), y),
          s.grad_input_gates);
  u.write(splat<T>(0), s.grad_hidden);
}

template <class T>
HWY_INLINE void gru_forward(const CellStep<T>& s, UnitVector<T> u) {
  const Vec<T> reset = u.write(compute_sigmoid(u.sum_gate_inputs(s, 0)), s.gates, 0);
  const Vec<T> update = u.write(compute_sigmoid(u.sum_gate_inputs(s, 1)), s.gates, 1);
  const Vec<T> hidden_term = u.read(s.hidden_gates, 2);
  const Vec<T> candidate = u.write(compute_tanh(hn::MulAdd(reset, hidden_term, u.read(s.gates, 2))), s.intermediate);
  u.write(hidden_term, s.gates, 2);
  u.write(hn::MulAdd(update, hn::Sub(u.read(s.hidden), candidate), candidate), s.next_hidden);
}

template <class T>
HWY_INLINE void gru_backward(const CellGradient<T>& s, UnitVector<T> u) {
  const Vec<T> reset = u.read(s.gates, 0), update = u.read(s.gates, 1), candidate = u.read(s.intermediate),
               hidden_term = u.read(s.gates, 2), grad_next_hidden = u.sum_hidden_gradients(s);
  const Vec<T> grad_candidate = u.write(
      tanh_backward(hn::NegMulAdd(grad_next_hidden, update, grad_next_hidden), candidate), s.grad_input_gates, 2);
  u.write(hn::Mul(grad_candidate, reset), s.grad_hidden_gates, 2);
  u.write(u.write(sigmoid_backward(hn::Mul(grad_candidate, hidden_term), reset), s.grad_input_gates, 0),
          s.grad_hidden_gates, 0);
  u.write(u.write(sigmoid_backward(hn::Mul(grad_next_hidden, hn::Sub(u.read(s.hidden), candidate)), update),
                  s.grad_input_gates, 1),
          s.grad_hidden_gates, 1);
  u.write(hn::Mul(grad_next_hidden, update), s.grad_hidden);
}

template <class T>
HWY_INLINE void update_cell_state(const CellStep<T>& s, UnitVector<T> u) {
  const Vec<T> input = u.write(compute_sigmoid(u.sum_gate_inputs(s, 0)), s.gates, 0);
  const Vec<T> forget = u.write(compute_sigmoid(u.sum_gate_inputs(s, 1)), s.gates, 1);
  const Vec<T> candidate = u.write(compute_tanh(u.sum_gate_inputs(s, 2)), s.gates, 2);
  u.write(hn::MulAdd(forget, u.read(s.cell_state), hn::Mul(input, candidate)), s.intermediate);
}

// A separate pass: in a single one, the dependency chain is too long for the CPU to overlap consecutive iterations.
template <class T>
HWY_INLINE void compute_hidden_state(const CellStep<T>& s, UnitVector<T> u) {
  u.write(hn::Mul(u.write(compute_sigmoid(u.sum_gate_inputs(s, 3)), s.gates, 3), compute_tanh(u.read(s.intermediate))),
          s.next_hidden);
}

template <class T>
HWY_INLINE void lstm_backward(const CellGradient<T>& s, UnitVector<T> u) {
  const Vec<T> input = u.read(s.gates, 0), forget = u.read(s.gates, 1), candidate = u.read(s.gates, 2),
               output = u.read(s.gates, 3);
  const Vec<T> tanh_cell_state = compute_tanh(u.read(s.intermediate)), grad_next_hidden = u.sum_hidden_gradients(s);
  const Vec<T> grad_cell_state =
      hn::Add(u.read(s.grad_cell_state), tanh_backward(hn::Mul(grad_next_hidden, output), tanh_cell_state));
  u.write(sigmoid_backward(hn::Mul(grad_cell_state, candidate), input), s.grad_input_gates, 0);
  u.write(sigmoid_backward(hn::Mul(grad_cell_state, u.read(s.cell_state)), forget), s.grad_input_gates, 1);
  u.write(tanh_backward(hn::Mul(grad_cell_state, input), candidate), s.grad_input_gates, 2);
  u.write(sigmoid_backward(hn::Mul(grad_next_hidden, tanh_cell_state), output), s.grad_input_gates, 3);
  u.write(hn::Mul(grad_cell_state, forget), s.grad_cell_state);
  u.write(splat<T>(0), s.grad_hidden);
}

template <class T>
static constexpr CellKernels<T> kernel_table{
    .tanh = {run_passes<T, CellStep, elman_forward<false>>, run_passes<T, CellGradient, elman_backward<false>>},
    .relu = {run_passes<T, CellStep, elman_forward<true>>, run_passes<T, CellGradient, elman_backward<true>>},
    .gru = {run_passes<T, CellStep, gru_forward>, run_passes<T, CellGradient, gru_backward>},
    .lstm = {run_passes<T, CellStep, update_cell_state, compute_hidden_state>,
             run_passes<T, CellGradient, lstm_backward>},
};

}  // namespace luge::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
LUGE_EXPORT_KERNELS(CellKernels, get_cell_kernels)
#endif
