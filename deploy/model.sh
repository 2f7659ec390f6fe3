# shellcheck shell=bash
# The model step of install.sh, which defines `install_onnx_extra` and `run_self_test`.

# Started as root, `edgeverify model` reads its --file and then switches to the service user.
run_model_command() {
    "$PREFIX/current/bin/edgeverify" model "$@" --state "$STATE_DIRECTORY"
}

get_selected_model() {
    run_model_command list | awk '$NF == "selected" { print $1 }'
}

# Run `edgeverify model install` with these arguments, and switch the service to that model. Without arguments, install
# campplus unless a model has been chosen before. On failure, restore the previous choice and return 1.
set_up_model() {
    local index_file=$STATE_DIRECTORY/models.json had_index=false previous_model previous_state
    [[ ! -e $index_file ]] || had_index=true
    if (($# == 0)); then
        ! $had_index || return 0
        set -- campplus
    fi
    [[ $1 == default ]] || install_onnx_extra || return 1
    previous_model=$(get_selected_model) || return 1
    run_model_command install "$@" || return 1
    [[ $* != "$previous_model" ]] || return 0

    previous_state=$(systemctl show --property=ActiveState --value edgeverify)
    # A service that is not active loads the model at its next start.
    if run_self_test && { [[ $previous_state != active ]] || systemctl restart edgeverify; }; then
        [[ $previous_state != active ]] || echo "Restarted the door."
        return 0
    fi
    run_model_command install "$previous_model" >/dev/null
    $had_index || rm -f "$index_file" # so that the next run tries again
    [[ $previous_state != active ]] || systemctl --quiet is-active edgeverify || systemctl restart edgeverify
    return 1
}
