// RUN: onnx-lower-opt %s --split-input-file -p torch-simplify | filecheck %s
// Each rule of the simplifier.

// Equal ops are shared, and dead ones go.
// CHECK-LABEL: func.func @equal_ops(
// CHECK: %[[EXP:[0-9]+]] = torch.aten.exp %x : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[DIV:[0-9]+]] = torch.aten.div.Tensor %[[EXP]], %[[EXP]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[DIV]] :
func.func @equal_ops(%x: !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32> {
  %0 = torch.aten.exp %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  %1 = torch.aten.exp %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  %2 = torch.aten.div.Tensor %0, %1 : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  func.return %2 : !torch.vtensor<[3],f32>
}

// -----

// x * 1 goes, but x + 0 stays for -0.0.
// CHECK-LABEL: func.func @neutral(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<0.0> : tensor<f32>) :
// CHECK: %[[ADD:[0-9]+]] = torch.aten.add.Tensor %x, %[[LITERAL]], %int1 : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[ADD]] :
func.func @neutral(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %int1 = torch.constant.int 1
  %0 = torch.vtensor.literal(dense<1.0> : tensor<f32>) : !torch.vtensor<[],f32>
  %1 = torch.aten.mul.Tensor %x, %0 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[3],f32>
  %2 = torch.vtensor.literal(dense<0.0> : tensor<f32>) : !torch.vtensor<[],f32>
  %3 = torch.aten.add.Tensor %1, %2, %int1 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32>, !torch.int -> !torch.vtensor<[3],f32>
  func.return %3 : !torch.vtensor<[3],f32>
}

// -----

// Two compose into one.
// CHECK-LABEL: func.func @transposes(
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1, %int2, %int0 :
// CHECK: %[[PERMUTE:[0-9]+]] = torch.aten.permute %x, %[[LIST]] : {{.*}} -> !torch.vtensor<[3,5,2],f32>
// CHECK: func.return %[[PERMUTE]] :
func.func @transposes(%x: !torch.vtensor<[2,3,5],f32>) -> (!torch.vtensor<[3,5,2],f32>) {
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %int2 = torch.constant.int 2
  %0 = torch.prim.ListConstruct %int1, %int0, %int2 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.aten.permute %x, %0 : !torch.vtensor<[2,3,5],f32>, !torch.list<int> -> !torch.vtensor<[3,2,5],f32>
  %2 = torch.prim.ListConstruct %int0, %int2, %int1 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %3 = torch.aten.permute %1, %2 : !torch.vtensor<[3,2,5],f32>, !torch.list<int> -> !torch.vtensor<[3,5,2],f32>
  func.return %3 : !torch.vtensor<[3,5,2],f32>
}

// -----

// One that moves nothing is a view.
// CHECK-LABEL: func.func @unit_transpose(
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1, %int8, %int6 :
// CHECK: %[[VIEW:[0-9]+]] = torch.aten.view %x, %[[LIST]] : {{.*}} -> !torch.vtensor<[1,8,6],f32>
// CHECK: func.return %[[VIEW]] :
func.func @unit_transpose(%x: !torch.vtensor<[8,6,1],f32>) -> (!torch.vtensor<[1,8,6],f32>) {
  %int2 = torch.constant.int 2
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int2, %int0, %int1 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.aten.permute %x, %0 : !torch.vtensor<[8,6,1],f32>, !torch.list<int> -> !torch.vtensor<[1,8,6],f32>
  func.return %1 : !torch.vtensor<[1,8,6],f32>
}

// -----

// A cast through a wider type goes.
// CHECK-LABEL: func.func @round_trip(
// CHECK: func.return %x :
func.func @round_trip(%x: !torch.vtensor<[3],f16>) -> (!torch.vtensor<[3],f16>) {
  %int6 = torch.constant.int 6
  %false = torch.constant.bool false
  %none = torch.constant.none
  %int5 = torch.constant.int 5
  %0 = torch.aten.to.dtype %x, %int6, %false, %false, %none : !torch.vtensor<[3],f16>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[3],f32>
  %1 = torch.aten.to.dtype %0, %int5, %false, %false, %none : !torch.vtensor<[3],f32>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[3],f16>
  func.return %1 : !torch.vtensor<[3],f16>
}

// -----

// A square is a product.
// CHECK-LABEL: func.func @square(
// CHECK: %[[MUL:[0-9]+]] = torch.aten.mul.Tensor %x, %x : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[MUL]] :
func.func @square(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %0 = torch.vtensor.literal(dense<2.0> : tensor<f32>) : !torch.vtensor<[],f32>
  %1 = torch.aten.pow.Tensor_Tensor %x, %0 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[3],f32>
  func.return %1 : !torch.vtensor<[3],f32>
}

// -----

// They fold.
// CHECK-LABEL: func.func @constants(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<[1.0, 2.0]> : tensor<2xf32>) :
// CHECK: %[[MUL:[0-9]+]] = torch.aten.mul.Tensor %x, %[[LITERAL]] : {{.*}} -> !torch.vtensor<[2],f32>
// CHECK: func.return %[[MUL]] :
func.func @constants(%x: !torch.vtensor<[2],f32>) -> (!torch.vtensor<[2],f32>) {
  %0 = torch.vtensor.literal(dense<[1.0, 4.0]> : tensor<2xf32>) : !torch.vtensor<[2],f32>
  %1 = torch.aten.sqrt %0 : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  %2 = torch.aten.mul.Tensor %x, %1 : !torch.vtensor<[2],f32>, !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  func.return %2 : !torch.vtensor<[2],f32>
}
