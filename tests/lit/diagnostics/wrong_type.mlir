// RUN: not onnx-lower-opt %s 2>&1 | filecheck %s
// The verifier applies each op's shape rule.

func.func @main(%x: !torch.vtensor<[3],f32>) -> !torch.vtensor<[4],f32> {
  %0 = torch.aten.neg %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[4],f32>
  func.return %0 : !torch.vtensor<[4],f32>
}

// CHECK: wrong_type.mlir:5:{{[0-9]+}}
