# lockstep_embed(<target> <file>...)
#
# Compiles text files into a target. A file page.html becomes `const char page_html[]`, which
# ends in a NUL. The build runs this same file as a script to write each C file.
if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${INPUT} hex HEX)
  string(REGEX REPLACE ".." "\\\\x\\0" escaped "${hex}")
  file(WRITE ${OUTPUT} "const char ${NAME}[] = \"${escaped}\";\n")
  return()
endif()

function(lockstep_embed target)
  foreach(file ${ARGN})
    get_filename_component(name ${file} NAME)
    string(MAKE_C_IDENTIFIER ${name} name)
    set(output ${PROJECT_BINARY_DIR}/embedded/${name}.c)
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${CMAKE_COMMAND} -DINPUT=${PROJECT_SOURCE_DIR}/${file} -DOUTPUT=${output}
              -DNAME=${name} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      DEPENDS ${PROJECT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      VERBATIM)
    target_sources(${target} PRIVATE ${output})
  endforeach()
endfunction()
