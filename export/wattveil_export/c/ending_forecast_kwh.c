{
    run_network(inputs, outputs, representation);
    for (int i = 0; i < ${NAME}_OUTPUTS; i++) {
        const float forecast_kwh = baseline_kwh + scale_kwh * outputs[i];
        outputs[i] = forecast_kwh > floor_kwh ? forecast_kwh : floor_kwh;
    }
}
