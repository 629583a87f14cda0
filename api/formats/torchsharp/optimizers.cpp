#include "torchsharp/optimizers.hpp"

namespace ckptdb::formats::torchsharp {

std::span<const OptimizerLayout> optimizer_layouts() {
  static const std::vector<OptimizerLayout> kLayouts = [] {
    constexpr auto kTensor = FieldType::Tensor;
    constexpr auto kOptional = FieldType::OptionalTensor;
    constexpr auto kFlag = FieldType::Flag;
    const Field step{"step", FieldType::Step};
    const Field betas{"betas", FieldType::RealPair};
    const Field maximize{"maximize", kFlag};
    const Field eps{"eps"};
    const Field decay{"weight_decay"};
    const Field first{"exp_avg", kTensor};
    const Field second{"exp_avg_sq", kTensor};
    const Field square{"square_avg", kTensor};
    const Field momentum{"momentum_buffer", kOptional, "momentum"};
    const std::vector<Field> adam{betas, eps, decay, {"amsgrad", kFlag}, maximize};
    const std::vector<Field> adam_state{
        step, first, second, {"max_exp_avg_sq", kOptional, "amsgrad"}};
    return std::vector<OptimizerLayout>{
        {"SGD",
         "SGD",
         {{"momentum"}, {"dampening"}, decay, {"nesterov", kFlag}, maximize},
         {{"momentum_buffer", kOptional}}},
        {"ASGD",
         "ASGD",
         {maximize, {"lambd"}, {"alpha"}, decay, {"t0"}},
         {step, {"eta", FieldType::Real, "lr"}, {"mu", FieldType::Real, "1"}, {"ax", kTensor}}},
        {"Rprop",
         "Rprop",
         {maximize, {"etas", FieldType::RealPair}, {"step_sizes", FieldType::RealPair}},
         {step, {"prev", kTensor}, {"step_size", kTensor, "lr"}}},
        {"RMSProp",
         "RMSprop",
         {maximize, {"momentum"}, {"alpha"}, eps, decay, {"centered", kFlag}},
         {step, square, momentum, {"grad_avg", kOptional, "centered"}}},
        {"Adam", "Adam", adam, adam_state},
        {"AdamW", "AdamW", adam, adam_state},
        {"NAdam",
         "NAdam",
         {betas, eps, decay, {"momentum_decay"}},
         {step, {"mu_product", FieldType::Real, "1"}, first, second}},
        {"RAdam", "RAdam", {betas, eps, decay}, {step, first, second}},
        {"Adamax", "Adamax", {betas, eps, decay}, {step, first, {"exp_inf", kTensor}}},
        {"Adadelta",
         "Adadelta",
         {{"rho"}, eps, decay, maximize},
         {step, square, {"acc_delta", kTensor}}},
        {"Adagrad",
         "Adagrad",
         {{"lr_decay"}, {"initial_accumulator_value"}, eps, decay},
         {step, {"sum", kTensor, "initial_accumulator_value"}}},
    };
  }();
  return kLayouts;
}

}  // namespace ckptdb::formats::torchsharp
