// Loads ResNet-18's weights and runs it, for resnet.py. usage: resnet WEIGHTS INPUT OUTPUT
#include <luge/luge.hpp>
#include <luge/models/resnet.hpp>

int main(int argc, char** argv) {
  using namespace luge;
  if (argc != 4) return 2;
  models::ResNet model;
  load(model, argv[1]);
  io::write_safetensors(argv[3], {{{"logits", nn::predict(model, io::read_safetensors(argv[2]).tensors.at(0).value)}}});
}
