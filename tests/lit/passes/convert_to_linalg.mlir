// RUN: onnx-lower-opt %s --allow-unregistered-dialect -p convert-torch-to-linalg | filecheck %s
// Every function is converted, and what is not ours stays.

// CHECK: func.func private @kernel(tensor<?xf32>) -> tensor<?xf32>
func.func private @kernel(!torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32>

// CHECK-LABEL: func.func @main(%arg0: tensor<?xi8> {acme.bank = 1 : i32, onnx.unsigned}) -> tensor<?xf32>
// CHECK: %[[WIDE:.*]] = linalg.generic {{.*}} ins(%arg0 : tensor<?xi8>) {{.*}} {acme.device = "npu"}
// CHECK: arith.uitofp
// CHECK: %[[CALLED:.*]] = func.call @kernel(%[[WIDE]]) : (tensor<?xf32>) -> tensor<?xf32>
// CHECK: %[[MIXED:.*]] = "acme.mix"(%[[CALLED]]) : (tensor<?xf32>) -> tensor<?xf32>
// CHECK: func.return %[[MIXED]]
func.func @main(%x: !torch.vtensor<[?],ui8> {acme.bank = 1 : i32}) -> !torch.vtensor<[?],f32> {
  %float32 = torch.constant.int 6
  %false = torch.constant.bool false
  %none = torch.constant.none
  %0 = torch.aten.to.dtype %x, %float32, %false, %false, %none {acme.device = "npu"} : !torch.vtensor<[?],ui8>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[?],f32>
  %1 = func.call @kernel(%0) : (!torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32>
  %2 = "acme.mix"(%1) : (!torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32>
  func.return %2 : !torch.vtensor<[?],f32>
}
