#include <luge/luge.hpp>
#include <luge/models/gpt.hpp>

namespace luge::models {

Gpt::Gpt(Index vocabulary, const GptOptions& options)
    : token(vocabulary, options.width),
      position(options.context, options.width),
      norm(options.width),
      head(options.width, vocabulary) {
  // Small embeddings keep the blocks' outputs significant in the residual stream from the first step.
  for (const nn::Embedding* table : {&token, &position}) nn::init::normal(table->weight, 0, 0.1);
  for (Index block = 0; block < options.blocks; ++block) {
    blocks.add(nn::TransformerBlock{options.width, options.heads, {.dropout = options.dropout, .causal = true}});
  }
}

Tensor Gpt::forward(const Tensor& tokens) const {
  require(tokens.rank() == 2 && tokens.size(1) <= context(), "expected tokens [n, at most {}], got {}", context(),
          tokens.shape());
  const Tensor x = token(tokens) + slice(position.weight, 0, 0, tokens.size(1));
  return transpose(head(norm(blocks(x))), 1, 2);
}

Tensor Gpt::generate(Tensor tokens, Index count, double temperature) const {
  CheckSettings("Gpt::generate").positive("temperature", temperature);
  const nn::Inference inference;
  for (Index step = 0; step < count; ++step) {
    const Tensor logits = select((*this)(slice(tokens, 1, -context())), 2, -1);
    tokens = cat({tokens, unsqueeze(Categorical{logits / temperature}.sample(), 1)}, 1);
  }
  return tokens;
}

void Gpt::visit(nn::Visitor& visitor) {
  visitor.child("token", token);
  visitor.child("position", position);
  visitor.child("blocks", blocks);
  visitor.child("norm", norm);
  visitor.child("head", head);
}

}  // namespace luge::models
