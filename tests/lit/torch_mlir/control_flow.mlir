// RUN: onnx-lower-opt %s --split-input-file -p legalize-for-torch-mlir | filecheck %s
// Loops and branches that torch-mlir or IREE get wrong.

// The loop carries its own count, and its first condition does not fold.
// CHECK-LABEL: func.func @early_exit(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<false> : tensor<i1>) :
// CHECK: %[[LOGICAL_NOT:[0-9]+]] = torch.aten.logical_not %[[LITERAL]] {onnx_lower.legal = true} : {{.*}} -> !torch.vtensor<[],i1>
// CHECK: %[[BOOL:[0-9]+]] = torch.aten.Bool.Tensor %[[LOGICAL_NOT]] : {{.*}} -> !torch.bool
// CHECK: %[[LOOP:[0-9]+]], %[[LOOP2:[0-9]+]] = torch.prim.Loop %int9223372036854775807, %[[BOOL]], init(%x, %int0) {
// CHECK: %[[ADD:[0-9]+]] = torch.aten.add.Tensor %{{[^ ,]+}}, %{{[^ ,]+}}, %int1 : {{.*}} -> !torch.vtensor<[],f32>
// CHECK: %[[LT:[0-9]+]] = torch.aten.lt.Tensor %[[ADD]], %x : {{.*}} -> !torch.vtensor<[],i1>
// CHECK: %[[BOOL2:[0-9]+]] = torch.aten.Bool.Tensor %[[LT]] : {{.*}} -> !torch.bool
// CHECK: %[[SUB:[0-9]+]] = torch.aten.sub.int %{{[^ ,]+}}, %int3 : {{.*}} -> !torch.int
// CHECK: %[[GE:[0-9]+]] = torch.aten.ge.int %int0, %[[SUB]] : {{.*}} -> !torch.bool
// CHECK: %[[AND:[0-9]+]] = torch.aten.__and__.bool %[[GE]], %[[BOOL2]] : {{.*}} -> !torch.bool
// CHECK: %[[ADD2:[0-9]+]] = torch.aten.add.int %{{[^ ,]+}}, %int1 : {{.*}} -> !torch.int
// CHECK: torch.prim.Loop.condition %[[AND]], iter(%[[ADD]], %[[ADD2]] :
// CHECK: func.return %[[LOOP]] :
func.func @early_exit(%x: !torch.vtensor<[],f32>) -> (!torch.vtensor<[],f32>) {
  %int5 = torch.constant.int 5
  %true = torch.constant.bool true
  %int1 = torch.constant.int 1
  %0 = torch.prim.Loop %int5, %true, init(%x) {
  ^bb0(%1: !torch.int, %2: !torch.vtensor<[],f32>):
    %3 = torch.aten.add.Tensor %2, %2, %int1 : !torch.vtensor<[],f32>, !torch.vtensor<[],f32>, !torch.int -> !torch.vtensor<[],f32>
    %4 = torch.aten.lt.Tensor %3, %x : !torch.vtensor<[],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[],i1>
    %5 = torch.aten.Bool.Tensor %4 : !torch.vtensor<[],i1> -> !torch.bool
    torch.prim.Loop.condition %5, iter(%3 : !torch.vtensor<[],f32>)
  } : (!torch.int, !torch.bool, !torch.vtensor<[],f32>) -> !torch.vtensor<[],f32>
  func.return %0 : !torch.vtensor<[],f32>
}

// -----

// A carried tensor of unknown size is copied between two assertions, in and out.
// CHECK-LABEL: func.func @unknown_size(
// CHECK: torch.runtime.assert %{{[^ ,]+}}, "size 5 is too large"
// CHECK: %[[INDEX_SELECT:[0-9]+]] = torch.aten.index_select %x, %int0, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[?],f32>
// CHECK: torch.runtime.assert %{{[^ ,]+}}, "size 5 is too large"
// CHECK: %[[LOOP:[0-9]+]] = torch.prim.Loop %int5, %true, init(%[[INDEX_SELECT]]) {
// CHECK: %[[EXP:[0-9]+]] = torch.aten.exp %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[?],f32>
// CHECK: torch.runtime.assert %{{[^ ,]+}}, "size 6 is too large"
// CHECK: %[[INDEX_SELECT2:[0-9]+]] = torch.aten.index_select %[[EXP]], %int0, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[?],f32>
// CHECK: torch.runtime.assert %{{[^ ,]+}}, "size 6 is too large"
// CHECK: torch.prim.Loop.condition %true, iter(%[[INDEX_SELECT2]] :
// CHECK: func.return %[[LOOP]] :
func.func @unknown_size(%x: !torch.vtensor<[?],f32>) -> (!torch.vtensor<[?],f32>) {
  %int5 = torch.constant.int 5
  %true = torch.constant.bool true
  %0 = torch.prim.Loop %int5, %true, init(%x) {
  ^bb0(%1: !torch.int, %2: !torch.vtensor<[?],f32>):
    %3 = torch.aten.exp %2 : !torch.vtensor<[?],f32> -> !torch.vtensor<[?],f32>
    torch.prim.Loop.condition %true, iter(%3 : !torch.vtensor<[?],f32>)
  } : (!torch.int, !torch.bool, !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32>
  func.return %0 : !torch.vtensor<[?],f32>
}
