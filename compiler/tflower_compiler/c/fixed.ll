; The function that runs an export with fixed shapes. It follows interface.ll.

define i32 @public.run(ptr %model, ptr %inputs, ptr %outputs) #0 {
  %status = call i32 @run_version(ptr %model, ptr %inputs, ptr %outputs, i32 0, ptr null)
  ret i32 %status
}
