; A journal holds the bytes that writes to one variable have replaced, so that they can be put back.
;
; Its first word counts the bytes of the entries that follow. An entry is the old bytes, then their
; offset in the variable, then their length. Once the entries would pass a limit, the last one holds
; the whole variable, and so covers any later write. journal.py has the sizes.

declare ptr @memcpy(ptr, ptr, i64)
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)

; The count grows last, so a child that is forked at any moment finds whole entries.
define internal void @append(ptr %journal, ptr %variable, i64 %offset, i64 %length) #9 {
  %used = load i64, ptr %journal
  %entry = getelementptr {i64, [0 x i8]}, ptr %journal, i64 0, i32 1, i64 %used
  %old = getelementptr i8, ptr %variable, i64 %offset
  call ptr @memcpy(ptr %entry, ptr %old, i64 %length)
  %offset_at = getelementptr i8, ptr %entry, i64 %length
  store i64 %offset, ptr %offset_at, align 1
  %length_at = getelementptr i64, ptr %offset_at, i64 1
  store i64 %length, ptr %length_at, align 1
  %bytes = add i64 %length, $trailer_bytes
  %grown = add i64 %used, %bytes
  store atomic i64 %grown, ptr %journal release, align 8
  ret void
}

; Notes the `length` bytes at each of `count` offsets. One that lies outside stands for no write.
; A column of a cache has each element on another page, so a first loop asks for them all at once.
define void @$keep(ptr %journal, ptr %variable, i64 %size, ptr %offsets, i64 %count, i64 %length) #9 {
entry:
  %used = load i64, ptr %journal
  %limit = udiv i64 %size, $limit_divisor
  %is_full = icmp ugt i64 %used, %limit
  br i1 %is_full, label %exit, label %measure
measure:
  %each = add i64 %length, $trailer_bytes
  %needed = mul i64 %each, %count
  %total = add i64 %used, %needed
  %fits = icmp ule i64 %total, %limit
  %last_offset = sub i64 %size, %length
  br i1 %fits, label %scan, label %whole
whole:
  call void @append(ptr %journal, ptr %variable, i64 0, i64 %size)
  br label %exit
scan:
  %asked = phi i64 [0, %measure], [%more, %ask]
  %has_asked = icmp eq i64 %asked, %count
  br i1 %has_asked, label %next, label %ask
ask:
  %more = add i64 %asked, 1
  %wanted_at = getelementptr i64, ptr %offsets, i64 %asked
  %wanted = load i64, ptr %wanted_at, align 1
  %line = getelementptr i8, ptr %variable, i64 %wanted
  call void @llvm.prefetch.p0(ptr %line, i32 0, i32 2, i32 1)
  br label %scan
next:
  %number = phi i64 [0, %scan], [%following, %look], [%following, %note]
  %is_done = icmp eq i64 %number, %count
  br i1 %is_done, label %exit, label %look
look:
  %following = add i64 %number, 1
  %offset_at = getelementptr i64, ptr %offsets, i64 %number
  %offset = load i64, ptr %offset_at, align 1
  %is_inside = icmp ule i64 %offset, %last_offset
  br i1 %is_inside, label %note, label %next
note:
  call void @append(ptr %journal, ptr %variable, i64 %offset, i64 %length)
  br label %next
exit:
  ret void
}

; Gives `variable` the value that it had when the journal's count was `mark`, and leaves the count.
define void @$undo(ptr %journal, ptr %variable, i64 %mark) #9 {
entry:
  %used = load i64, ptr %journal
  %entries = getelementptr i64, ptr %journal, i64 1
  br label %next
next:
  %end = phi i64 [%used, %entry], [%start, %restore]
  %is_done = icmp ule i64 %end, %mark
  br i1 %is_done, label %exit, label %restore
restore:
  %trailer = sub i64 %end, $trailer_bytes
  %offset_at = getelementptr i8, ptr %entries, i64 %trailer
  %offset = load i64, ptr %offset_at, align 1
  %length_at = getelementptr i64, ptr %offset_at, i64 1
  %length = load i64, ptr %length_at, align 1
  %start = sub i64 %trailer, %length
  %old = getelementptr i8, ptr %entries, i64 %start
  %place = getelementptr i8, ptr %variable, i64 %offset
  call ptr @memcpy(ptr %place, ptr %old, i64 %length)
  br label %next
exit:
  ret void
}

attributes #9 = { nounwind noinline optnone }
