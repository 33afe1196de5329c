// RUN: onnx-lower-opt %s --split-input-file -p fold-batch-norm | filecheck %s
// Per-channel arithmetic after a convolution.

// The scale moves into the weights, and the shift into the bias.
// CHECK-LABEL: func.func @folded(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<[{{\[}}[2.0]], [{{\[}}6.0]]]> : tensor<2x1x1xf32>) :
// CHECK: %[[LITERAL2:[0-9]+]] = torch.vtensor.literal(dense<[-1.0, -5.0]> : tensor<2xf32>) :
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1 :
// CHECK: %[[LIST2:[0-9]+]] = torch.prim.ListConstruct %int0 :
// CHECK: %[[CONVOLUTION:[0-9]+]] = torch.aten.convolution %x, %[[LITERAL]], %[[LITERAL2]], %[[LIST]], %[[LIST2]], %[[LIST]], %false, %[[LIST2]], %int1 : {{.*}} -> !torch.vtensor<[1,2,4],f32>
// CHECK: func.return %[[CONVOLUTION]] :
func.func @folded(%x: !torch.vtensor<[1,1,4],f32>) -> (!torch.vtensor<[1,2,4],f32>) {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %false = torch.constant.bool false
  %0 = torch.vtensor.literal(dense<[[[1.0]], [[2.0]]]> : tensor<2x1x1xf32>) : !torch.vtensor<[2,1,1],f32>
  %1 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %2 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %3 = torch.aten.convolution %x, %0, %none, %1, %2, %1, %false, %2, %int1 : !torch.vtensor<[1,1,4],f32>, !torch.vtensor<[2,1,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,2,4],f32>
  %4 = torch.vtensor.literal(dense<[[2.0], [3.0]]> : tensor<2x1xf32>) : !torch.vtensor<[2,1],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[1,2,4],f32>, !torch.vtensor<[2,1],f32> -> !torch.vtensor<[1,2,4],f32>
  %6 = torch.vtensor.literal(dense<[[-1.0], [-5.0]]> : tensor<2x1xf32>) : !torch.vtensor<[2,1],f32>
  %7 = torch.aten.add.Tensor %5, %6, %int1 : !torch.vtensor<[1,2,4],f32>, !torch.vtensor<[2,1],f32>, !torch.int -> !torch.vtensor<[1,2,4],f32>
  func.return %7 : !torch.vtensor<[1,2,4],f32>
}

// -----

// A convolution with another user stays.
// CHECK-LABEL: func.func @used_twice(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<[{{\[}}[1.0]], [{{\[}}2.0]]]> : tensor<2x1x1xf32>) :
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1 :
// CHECK: %[[LIST2:[0-9]+]] = torch.prim.ListConstruct %int0 :
// CHECK: %[[CONVOLUTION:[0-9]+]] = torch.aten.convolution %x, %[[LITERAL]], %none, %[[LIST]], %[[LIST2]], %[[LIST]], %false, %[[LIST2]], %int1 : {{.*}} -> !torch.vtensor<[1,2,4],f32>
// CHECK: %[[LITERAL2:[0-9]+]] = torch.vtensor.literal(dense<[{{\[}}2.0], [3.0]]> : tensor<2x1xf32>) :
// CHECK: %[[MUL:[0-9]+]] = torch.aten.mul.Tensor %[[CONVOLUTION]], %[[LITERAL2]] : {{.*}} -> !torch.vtensor<[1,2,4],f32>
// CHECK: func.return %[[MUL]], %[[CONVOLUTION]] :
func.func @used_twice(%x: !torch.vtensor<[1,1,4],f32>) -> (!torch.vtensor<[1,2,4],f32>, !torch.vtensor<[1,2,4],f32>) {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %false = torch.constant.bool false
  %0 = torch.vtensor.literal(dense<[[[1.0]], [[2.0]]]> : tensor<2x1x1xf32>) : !torch.vtensor<[2,1,1],f32>
  %1 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %2 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %3 = torch.aten.convolution %x, %0, %none, %1, %2, %1, %false, %2, %int1 : !torch.vtensor<[1,1,4],f32>, !torch.vtensor<[2,1,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,2,4],f32>
  %4 = torch.vtensor.literal(dense<[[2.0], [3.0]]> : tensor<2x1xf32>) : !torch.vtensor<[2,1],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[1,2,4],f32>, !torch.vtensor<[2,1],f32> -> !torch.vtensor<[1,2,4],f32>
  func.return %5, %3 : !torch.vtensor<[1,2,4],f32>, !torch.vtensor<[1,2,4],f32>
}
