; Functions that Python calls as it does its own built-in ones. Through ctypes and NumPy's
; attributes, a call would cost more than the smallest models do.
;
; They use CPython's stable interface, and read the fields of an array that NumPy's C interface
; fixes. A form is the tuple (shape, dtype). The callers vouch for the arguments.

%Object = type {[$header_words x ptr], ptr}
; data, rank, sizes, strides, base, dtype, flags
%Array = type {%Object, ptr, i32, ptr, ptr, ptr, ptr, i32}
%Tuple = type {%Object, i64, [$tuple_gap x i8], [0 x ptr]}
; The program's context (pool, weights, arena, poll), and then whether a call is under way, the time
; of the next poll that runs Python code, and the thread's state while it lacks the GIL.
%Call = type {ptr, ptr, ptr, ptr, i64, i64, ptr}
; A program's entry, its weights, and the bytes of arena that it needs.
%Code = type {ptr, ptr, i64}

@ndarray = external global i8
@empty = external global i8
@run_signal_handlers = external global i8

declare ptr @PyBool_FromLong(i64)
declare ptr @PyList_New(i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare i64 @PyLong_AsSsize_t(ptr)
declare ptr @PyLong_FromLong(i64)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_CallObject(ptr, ptr)
declare i32 @PyObject_IsTrue(ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare i32 @clock_gettime(i32, ptr)

; have_forms(values, forms): whether each is a plain, aligned, C-contiguous array of its form.
define ptr @tflower_have_forms(ptr %self, ptr %arguments, i64 %given) #0 {
entry:
  %values = load ptr, ptr %arguments
  %forms_at = getelementptr ptr, ptr %arguments, i64 1
  %forms = load ptr, ptr %forms_at
  %count_at = getelementptr %Tuple, ptr %values, i64 0, i32 1
  %count = load i64, ptr %count_at
  %wanted_at = getelementptr %Tuple, ptr %forms, i64 0, i32 1
  %wanted = load i64, ptr %wanted_at
  %is_as_many = icmp eq i64 %count, %wanted
  br i1 %is_as_many, label %next, label %differs
next:
  %left = phi i64 [%count, %entry], [%number, %next_axis]
  %number = sub i64 %left, 1
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %exit, label %class
class:
  %value_at = getelementptr %Tuple, ptr %values, i64 0, i32 3, i64 %number
  %value = load ptr, ptr %value_at
  %class_at = getelementptr %Object, ptr %value, i64 0, i32 1
  %its_class = load ptr, ptr %class_at
  %is_array = icmp eq ptr %its_class, @ndarray
  br i1 %is_array, label %layout, label %differs
layout:
  %form_at = getelementptr %Tuple, ptr %forms, i64 0, i32 3, i64 %number
  %form = load ptr, ptr %form_at
  %shape_at = getelementptr %Tuple, ptr %form, i64 0, i32 3, i64 0
  %shape = load ptr, ptr %shape_at
  %dtype_at = getelementptr %Tuple, ptr %form, i64 0, i32 3, i64 1
  %dtype = load ptr, ptr %dtype_at
  %rank_at = getelementptr %Tuple, ptr %shape, i64 0, i32 1
  %rank = load i64, ptr %rank_at
  %its_dtype_at = getelementptr %Array, ptr %value, i64 0, i32 6
  %its_dtype = load ptr, ptr %its_dtype_at
  ; 2 is Py_EQ. An array that has been pickled has an equal dtype of its own.
  %comparison = call i32 @PyObject_RichCompareBool(ptr %its_dtype, ptr %dtype, i32 2)
  %has_dtype = icmp eq i32 %comparison, 1
  %its_rank_at = getelementptr %Array, ptr %value, i64 0, i32 2
  %short_rank = load i32, ptr %its_rank_at
  %its_rank = zext i32 %short_rank to i64
  %has_rank = icmp eq i64 %its_rank, %rank
  %sizes_at = getelementptr %Array, ptr %value, i64 0, i32 3
  %sizes = load ptr, ptr %sizes_at
  %flags_at = getelementptr %Array, ptr %value, i64 0, i32 7
  %flags = load i32, ptr %flags_at
  ; NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED
  %needed = and i32 %flags, 257
  %is_clean = icmp eq i32 %needed, 257
  %has_type = and i1 %has_dtype, %has_rank
  %may_fit = and i1 %has_type, %is_clean
  br i1 %may_fit, label %next_axis, label %differs
next_axis:
  %axis = phi i64 [0, %layout], [%following, %size]
  %has_shape = icmp eq i64 %axis, %rank
  br i1 %has_shape, label %next, label %size
size:
  %number_at = getelementptr %Tuple, ptr %shape, i64 0, i32 3, i64 %axis
  %boxed = load ptr, ptr %number_at
  %extent = call i64 @PyLong_AsSsize_t(ptr %boxed)
  %its_extent_at = getelementptr i64, ptr %sizes, i64 %axis
  %its_extent = load i64, ptr %its_extent_at
  %following = add i64 %axis, 1
  %is_equal = icmp eq i64 %extent, %its_extent
  br i1 %is_equal, label %next_axis, label %differs
differs:
  br label %exit
exit:
  %verdict = phi i64 [1, %next], [0, %differs]
  %answer = call ptr @PyBool_FromLong(i64 %verdict)
  ret ptr %answer
}

; addresses(arrays): a list of where the data of each array of a tuple starts.
define ptr @tflower_addresses(ptr %self, ptr %arguments, i64 %given) #0 {
entry:
  %arrays = load ptr, ptr %arguments
  %count_at = getelementptr %Tuple, ptr %arrays, i64 0, i32 1
  %count = load i64, ptr %count_at
  %list = call ptr @PyList_New(i64 %count)
  %has_list = icmp ne ptr %list, null
  br i1 %has_list, label %next, label %failed
next:
  %number = phi i64 [0, %entry], [%following, %put]
  %is_done = icmp eq i64 %number, %count
  br i1 %is_done, label %exit, label %box
box:
  %array_at = getelementptr %Tuple, ptr %arrays, i64 0, i32 3, i64 %number
  %array = load ptr, ptr %array_at
  %data_at = getelementptr %Array, ptr %array, i64 0, i32 1
  %data = load i64, ptr %data_at
  %boxed = call ptr @PyLong_FromLong(i64 %data)
  %is_boxed = icmp ne ptr %boxed, null
  br i1 %is_boxed, label %put, label %failed
put:
  call i32 @PyList_SetItem(ptr %list, i64 %number, ptr %boxed)
  %following = add i64 %number, 1
  br label %next
failed:
  call void @Py_DecRef(ptr %list)
  ret ptr null
exit:
  ret ptr %list
}

; call(record, arena, code, inputs, forms): a list of new arrays of those forms, or the number of the
; check that failed, or 0 if `record` is busy or `arena` too small. `record` is an array that holds
; a %Call, and `code` one that holds a %Code. An array in the place of a form is used itself.
define ptr @tflower_call(ptr %self, ptr %arguments, i64 %given) #0 {
entry:
  %record = load ptr, ptr %arguments
  %arena_at = getelementptr ptr, ptr %arguments, i64 1
  %arena = load ptr, ptr %arena_at
  %code_array_at = getelementptr ptr, ptr %arguments, i64 2
  %code_array = load ptr, ptr %code_array_at
  %inputs_at = getelementptr ptr, ptr %arguments, i64 3
  %inputs = load ptr, ptr %inputs_at
  %forms_at = getelementptr ptr, ptr %arguments, i64 4
  %forms = load ptr, ptr %forms_at
  %call_at = getelementptr %Array, ptr %record, i64 0, i32 1
  %call = load ptr, ptr %call_at
  %code_at = getelementptr %Array, ptr %code_array, i64 0, i32 1
  %code = load ptr, ptr %code_at
  %sizes_at = getelementptr %Array, ptr %arena, i64 0, i32 3
  %sizes = load ptr, ptr %sizes_at
  %room = load i64, ptr %sizes
  %needed_at = getelementptr %Code, ptr %code, i64 0, i32 2
  %needed = load i64, ptr %needed_at
  %has_room = icmp uge i64 %room, %needed
  %is_busy_at = getelementptr %Call, ptr %call, i64 0, i32 4
  %is_busy = load i64, ptr %is_busy_at
  %is_free = icmp eq i64 %is_busy, 0
  %may_start = and i1 %has_room, %is_free
  br i1 %may_start, label %start, label %report
start:
  ; Allocating may already let another thread have the GIL.
  store i64 1, ptr %is_busy_at
  %input_count_at = getelementptr %Tuple, ptr %inputs, i64 0, i32 1
  %input_count = load i64, ptr %input_count_at
  %result_count_at = getelementptr %Tuple, ptr %forms, i64 0, i32 1
  %result_count = load i64, ptr %result_count_at
  %count = add i64 %input_count, %result_count
  %buffers = alloca ptr, i64 %count
  %results = call ptr @PyList_New(i64 %result_count)
  %has_list = icmp ne ptr %results, null
  br i1 %has_list, label %next, label %give_up
next:
  %number = phi i64 [0, %start], [%following, %place]
  %is_done = icmp eq i64 %number, %count
  br i1 %is_done, label %run, label %choose
choose:
  %is_input = icmp ult i64 %number, %input_count
  br i1 %is_input, label %take, label %look
take:
  %input_at = getelementptr %Tuple, ptr %inputs, i64 0, i32 3, i64 %number
  %input = load ptr, ptr %input_at
  br label %place
look:
  %position = sub i64 %number, %input_count
  %form_at = getelementptr %Tuple, ptr %forms, i64 0, i32 3, i64 %position
  %form = load ptr, ptr %form_at
  %class_at = getelementptr %Object, ptr %form, i64 0, i32 1
  %class = load ptr, ptr %class_at
  %is_given = icmp eq ptr %class, @ndarray
  br i1 %is_given, label %reuse, label %allocate
reuse:
  call void @Py_IncRef(ptr %form)
  call i32 @PyList_SetItem(ptr %results, i64 %position, ptr %form)
  br label %place
allocate:
  %result = call ptr @PyObject_CallObject(ptr @empty, ptr %form)
  call i32 @PyList_SetItem(ptr %results, i64 %position, ptr %result)
  %has_result = icmp ne ptr %result, null
  br i1 %has_result, label %place, label %give_up
place:
  %array = phi ptr [%input, %take], [%form, %reuse], [%result, %allocate]
  %data_at = getelementptr %Array, ptr %array, i64 0, i32 1
  %data = load ptr, ptr %data_at
  %buffer_at = getelementptr ptr, ptr %buffers, i64 %number
  store ptr %data, ptr %buffer_at
  %following = add i64 %number, 1
  br label %next
run:
  %poll_at = getelementptr %Call, ptr %call, i64 0, i32 3
  store ptr @poll, ptr %poll_at
  %deadline_at = getelementptr %Call, ptr %call, i64 0, i32 5
  store i64 0, ptr %deadline_at
  %weights_at = getelementptr %Code, ptr %code, i64 0, i32 1
  %weights = load ptr, ptr %weights_at
  %its_weights_at = getelementptr %Call, ptr %call, i64 0, i32 1
  store ptr %weights, ptr %its_weights_at
  %memory_at = getelementptr %Array, ptr %arena, i64 0, i32 1
  %memory = load ptr, ptr %memory_at
  %its_arena_at = getelementptr %Call, ptr %call, i64 0, i32 2
  store ptr %memory, ptr %its_arena_at
  %program = load ptr, ptr %code
  %thread_at = getelementptr %Call, ptr %call, i64 0, i32 6
  %thread = call ptr @PyEval_SaveThread()
  store ptr %thread, ptr %thread_at
  %status = call i32 %program(ptr %call, ptr %buffers)
  call void @PyEval_RestoreThread(ptr %thread)
  %has_succeeded = icmp eq i32 %status, $success
  br i1 %has_succeeded, label %succeed, label %give_up
succeed:
  store i64 0, ptr %is_busy_at
  ret ptr %results
give_up:
  %cause = phi i32 [$cancelled, %start], [$cancelled, %allocate], [%status, %run]
  store i64 0, ptr %is_busy_at
  call void @Py_DecRef(ptr %results)
  %check = sext i32 %cause to i64
  %has_exception = icmp eq i32 %cause, $cancelled
  br i1 %has_exception, label %raise, label %report
report:
  %reported = phi i64 [0, %entry], [%check, %give_up]
  %answer = call ptr @PyLong_FromLong(i64 %reported)
  ret ptr %answer
raise:
  ret ptr null
}

; Lets Python handle signals every tenth of a second, and ends the call if a handler raises. A
; shorter call never waits for the GIL, and a thread that handles no signals does so only once.
; The interval is a judgement: Ctrl-C feels prompt, and the call seldom waits for the GIL.
define internal i32 @poll(ptr %call) #0 {
entry:
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $clock, ptr %time)
  %seconds = load i64, ptr %time
  %fraction_at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction_at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %deadline_at = getelementptr %Call, ptr %call, i64 0, i32 5
  %deadline = load i64, ptr %deadline_at
  %is_early = icmp ult i64 %now, %deadline
  br i1 %is_early, label %go_on, label %renew
renew:
  %later = add i64 %now, 100000000
  store i64 %later, ptr %deadline_at
  %is_first = icmp eq i64 %deadline, 0
  br i1 %is_first, label %go_on, label %pause
pause:
  %thread_at = getelementptr %Call, ptr %call, i64 0, i32 6
  %thread = load ptr, ptr %thread_at
  call void @PyEval_RestoreThread(ptr %thread)
  %answer = call ptr @PyObject_CallNoArgs(ptr @run_signal_handlers)
  %has_raised = icmp eq ptr %answer, null
  br i1 %has_raised, label %end, label %resume
resume:
  %truth = call i32 @PyObject_IsTrue(ptr %answer)
  call void @Py_DecRef(ptr %answer)
  %handles_signals = icmp ne i32 %truth, 0
  %next_poll = select i1 %handles_signals, ptr @poll, ptr null
  %poll_at = getelementptr %Call, ptr %call, i64 0, i32 3
  store ptr %next_poll, ptr %poll_at
  call ptr @PyEval_SaveThread()
  br label %go_on
go_on:
  ret i32 0
end:
  call ptr @PyEval_SaveThread()
  ret i32 1
}

; Every process compiles this, and LLVM's quick code generator is nanoseconds behind its best.
attributes #0 = { nounwind noinline optnone }
