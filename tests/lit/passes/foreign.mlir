// RUN: onnx-lower-opt %s --allow-unregistered-dialect -p torch-simplify,fold-batch-norm,recognise-whole-ops,decompose-whole-ops,legalize-for-torch-mlir | filecheck %s
// Passes keep the ops, attributes and functions that are not ours.

// CHECK: builtin.module attributes {acme.chip = "x1"}
builtin.module attributes {acme.chip = "x1"} {
  // CHECK: func.func private @kernel(!torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32>
  func.func private @kernel(!torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32>

  // An op with an attribute is neither folded away nor shared.
  // CHECK-LABEL: func.func @main(%x: !torch.vtensor<[3],f32> {acme.bank = 1 : i32})
  // CHECK-SAME: attributes {acme.entry}
  // CHECK: %[[PLACED:.*]] = torch.aten.exp %x {acme.device = "npu"} :
  // CHECK: %[[PLAIN:.*]] = torch.aten.exp %x :
  // CHECK: %[[SAME:.*]] = torch.aten.mul.Tensor %[[PLACED]], %{{.*}} {acme.cycles = 4 : i32} :
  // CHECK: %[[CALLED:.*]] = func.call @kernel(%[[SAME]])
  // CHECK: %[[MIXED:.*]] = "acme.mix"(%[[CALLED]]) ({
  // CHECK: "acme.yield"(%[[PLAIN]])
  // CHECK: torch.operator "acme.log"(%[[MIXED]])
  // CHECK: func.return %[[MIXED]]
  func.func @main(%x: !torch.vtensor<[3],f32> {acme.bank = 1 : i32}) -> !torch.vtensor<[3],f32> attributes {acme.entry} {
    %one = torch.vtensor.literal(dense<1.0> : tensor<f32>) : !torch.vtensor<[],f32>
    %0 = torch.aten.exp %x {acme.device = "npu"} : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
    %1 = torch.aten.exp %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
    %2 = torch.aten.mul.Tensor %0, %one {acme.cycles = 4 : i32} : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[3],f32>
    %3 = torch.aten.mul.Tensor %1, %one : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[3],f32>
    %4 = func.call @kernel(%2) : (!torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32>
    %5 = "acme.mix"(%4) ({
      "acme.yield"(%3) : (!torch.vtensor<[3],f32>) -> ()
    }) : (!torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32>
    torch.operator "acme.log"(%5) : (!torch.vtensor<[3],f32>) -> ()
    func.return %5 : !torch.vtensor<[3],f32>
  }

  // Every function is transformed, and the pieces of an op inherit its attributes.
  // CHECK-LABEL: func.func private @helper(
  // CHECK: %[[NAN:.*]] = torch.aten.ne.Tensor %a, %a {acme.device = "dsp"} :
  // CHECK: %[[SIGN:.*]] = torch.aten.sign %a {acme.device = "dsp", onnx_lower.legal = true} :
  // CHECK: torch.aten.where.self %[[NAN]], %a, %[[SIGN]] {acme.device = "dsp"} :
  func.func private @helper(%a: !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32> {
    %0 = torch.aten.sign %a {acme.device = "dsp"} : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
    func.return %0 : !torch.vtensor<[3],f32>
  }
}
