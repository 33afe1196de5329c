// RUN: onnx-lower-opt %s --split-input-file -p legalize-for-torch-mlir | filecheck %s
// Movement that torch-mlir or IREE get wrong where sizes are unknown.

// A view that merges unknown sizes says which.
// CHECK-LABEL: func.func @merging_view(
// CHECK: %[[FLATTEN:[0-9]+]] = torch.aten.flatten.using_ints %x, %int0, %int1 : {{.*}} -> !torch.vtensor<[?,4,16],f32>
// CHECK: %[[FLATTEN2:[0-9]+]] = torch.aten.flatten.using_ints %[[FLATTEN]], %int1, %int2 : {{.*}} -> !torch.vtensor<[?,64],f32>
// CHECK: func.return %[[FLATTEN2]] :
func.func @merging_view(%x: !torch.vtensor<[?,?,4,16],f32>) -> (!torch.vtensor<[?,64],f32>) {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %int64 = torch.constant.int 64
  %0 = torch.aten.size.int %x, %int0 : !torch.vtensor<[?,?,4,16],f32>, !torch.int -> !torch.int
  %1 = torch.aten.size.int %x, %int1 : !torch.vtensor<[?,?,4,16],f32>, !torch.int -> !torch.int
  %2 = torch.aten.mul.int %0, %1 : !torch.int, !torch.int -> !torch.int
  %3 = torch.prim.ListConstruct %2, %int64 : (!torch.int, !torch.int) -> !torch.list<int>
  %4 = torch.aten.view %x, %3 : !torch.vtensor<[?,?,4,16],f32>, !torch.list<int> -> !torch.vtensor<[?,64],f32>
  func.return %4 : !torch.vtensor<[?,64],f32>
}

// -----

// A size that may be 1 stretches along a new axis.
// CHECK-LABEL: func.func @stretch(
// CHECK: %[[UNSQUEEZE:[0-9]+]] = torch.aten.unsqueeze %x, %int1 : {{.*}} -> !torch.vtensor<[?,1],f32>
// CHECK: %[[BROADCAST_TO:[0-9]+]] = torch.aten.broadcast_to %[[UNSQUEEZE]], %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[?,?],f32>
// CHECK: %[[FLATTEN:[0-9]+]] = torch.aten.flatten.using_ints %[[BROADCAST_TO]], %int0, %int1 : {{.*}} -> !torch.vtensor<[5],f32>
// CHECK: func.return %[[FLATTEN]] :
func.func @stretch(%x: !torch.vtensor<[?],f32>) -> (!torch.vtensor<[5],f32>) {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %int5 = torch.constant.int 5
  %0 = torch.aten.size.int %x, %int0 : !torch.vtensor<[?],f32>, !torch.int -> !torch.int
  %1 = torch.aten.eq.int %0, %int1 : !torch.int, !torch.int -> !torch.bool
  %2 = torch.aten.eq.int %0, %int5 : !torch.int, !torch.int -> !torch.bool
  %3 = torch.aten.__or__.bool %1, %2 : !torch.bool, !torch.bool -> !torch.bool
  torch.runtime.assert %3, "the sizes do not broadcast"
  %4 = torch.prim.ListConstruct %int5 : (!torch.int) -> !torch.list<int>
  %5 = torch.aten.broadcast_to %x, %4 : !torch.vtensor<[?],f32>, !torch.list<int> -> !torch.vtensor<[5],f32>
  func.return %5 : !torch.vtensor<[5],f32>
}

// -----

// It is joined from its elements.
// CHECK-LABEL: func.func @vector_of_sizes(
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1 :
// CHECK: %[[SIZE:[0-9]+]] = torch.aten.size.int %x, %int0 : {{.*}} -> !torch.int
// CHECK: %[[FULL:[0-9]+]] = torch.aten.full %[[LIST]], %[[SIZE]], %int4, %none, %none, %none : {{.*}} -> !torch.vtensor<[1],si64>
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<[3]> : tensor<1xsi64>) :
// CHECK: %[[LIST2:[0-9]+]] = torch.prim.ListConstruct %[[FULL]], %[[LITERAL]] :
// CHECK: %[[CAT:[0-9]+]] = torch.aten.cat %[[LIST2]], %int0 : {{.*}} -> !torch.vtensor<[2],si64>
// CHECK: func.return %[[CAT]] :
func.func @vector_of_sizes(%x: !torch.vtensor<[?,3],f32>) -> (!torch.vtensor<[2],si64>) {
  %int0 = torch.constant.int 0
  %int3 = torch.constant.int 3
  %int4 = torch.constant.int 4
  %none = torch.constant.none
  %false = torch.constant.bool false
  %0 = torch.aten.size.int %x, %int0 : !torch.vtensor<[?,3],f32>, !torch.int -> !torch.int
  %1 = torch.prim.ListConstruct %0, %int3 : (!torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.aten.tensor %1, %int4, %none, %false : !torch.list<int>, !torch.int, !torch.none, !torch.bool -> !torch.vtensor<[2],si64>
  func.return %2 : !torch.vtensor<[2],si64>
}

// -----

// They become one flat index.
// CHECK-LABEL: func.func @several_indices(
// CHECK: %[[VIEW:[0-9]+]] = torch.aten.view %x, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[20],f32>
// CHECK: %[[INDEX_SELECT:[0-9]+]] = torch.aten.index_select %[[VIEW]], %int0, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[?],f32>
// CHECK: func.return %[[INDEX_SELECT]] :
func.func @several_indices(%x: !torch.vtensor<[4,5],f32>, %i: !torch.vtensor<[?,2],si64>) -> (!torch.vtensor<[?],f32>) {
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %int2 = torch.constant.int 2
  %0 = torch.aten.slice.Tensor %i, %int1, %int0, %int1, %int1 : !torch.vtensor<[?,2],si64>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[?,1],si64>
  %1 = torch.aten.size.int %i, %int0 : !torch.vtensor<[?,2],si64>, !torch.int -> !torch.int
  %2 = torch.prim.ListConstruct %1 : (!torch.int) -> !torch.list<int>
  %3 = torch.aten.view %0, %2 : !torch.vtensor<[?,1],si64>, !torch.list<int> -> !torch.vtensor<[?],si64>
  %4 = torch.vtensor.literal(dense<0> : tensor<si64>) : !torch.vtensor<[],si64>
  %5 = torch.aten.lt.Tensor %3, %4 : !torch.vtensor<[?],si64>, !torch.vtensor<[],si64> -> !torch.vtensor<[?],i1>
  %6 = torch.vtensor.literal(dense<4> : tensor<si64>) : !torch.vtensor<[],si64>
  %7 = torch.aten.add.Tensor %3, %6, %int1 : !torch.vtensor<[?],si64>, !torch.vtensor<[],si64>, !torch.int -> !torch.vtensor<[?],si64>
  %8 = torch.aten.where.self %5, %7, %3 : !torch.vtensor<[?],i1>, !torch.vtensor<[?],si64>, !torch.vtensor<[?],si64> -> !torch.vtensor<[?],si64>
  %9 = torch.aten.slice.Tensor %i, %int1, %int1, %int2, %int1 : !torch.vtensor<[?,2],si64>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[?,1],si64>
  %10 = torch.aten.view %9, %2 : !torch.vtensor<[?,1],si64>, !torch.list<int> -> !torch.vtensor<[?],si64>
  %11 = torch.aten.lt.Tensor %10, %4 : !torch.vtensor<[?],si64>, !torch.vtensor<[],si64> -> !torch.vtensor<[?],i1>
  %12 = torch.vtensor.literal(dense<5> : tensor<si64>) : !torch.vtensor<[],si64>
  %13 = torch.aten.add.Tensor %10, %12, %int1 : !torch.vtensor<[?],si64>, !torch.vtensor<[],si64>, !torch.int -> !torch.vtensor<[?],si64>
  %14 = torch.aten.where.self %11, %13, %10 : !torch.vtensor<[?],i1>, !torch.vtensor<[?],si64>, !torch.vtensor<[?],si64> -> !torch.vtensor<[?],si64>
  %15 = torch.prim.ListConstruct %8, %14 : (!torch.vtensor<[?],si64>, !torch.vtensor<[?],si64>) -> !torch.list<vtensor>
  %16 = torch.aten.index.Tensor_hacked_twin %x, %15 : !torch.vtensor<[4,5],f32>, !torch.list<vtensor> -> !torch.vtensor<[?],f32>
  func.return %16 : !torch.vtensor<[?],f32>
}

// -----

// Many bools are stored as bytes.
// CHECK-LABEL: func.func @bool_weight(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense_resource<w> : tensor<40xui8>) :
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %[[LITERAL]], %int11, %false, %false, %none : {{.*}} -> !torch.vtensor<[40],i1>
// CHECK: func.return %[[TO]] :
func.func @bool_weight() -> !torch.vtensor<[40],i1> {
  %0 = torch.vtensor.literal(dense<true> : tensor<40xi1>) : !torch.vtensor<[40],i1>
  func.return %0 : !torch.vtensor<[40],i1>
}
