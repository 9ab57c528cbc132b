#include <luge/luge.hpp>
#include <luge/models/lstm.hpp>

namespace luge::models {

Tensor LstmClassifier::forward(const Tensor& x) const {
  return head(select(rnn(x.rank() == 4 ? flatten(x, 1, 2) : x).h, 0, -1));
}

void LstmClassifier::visit(nn::Visitor& visitor) {
  visitor.child("rnn", rnn);
  visitor.child("head", head);
}

}  // namespace luge::models
